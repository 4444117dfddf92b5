# @package _global_
# Mean temperatures in delay coordinates, with forecasts scored on the last quarter.
defaults:
  - override /data: temperature

holdout: 0.25
