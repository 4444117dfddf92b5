# @package _global_
# Monthly temperatures with forecasts scored on the last quarter. The fit finds their season.
defaults:
  - override /data: temperature

holdout: 0.25
leads: [1, 3, 6, 12] # months
