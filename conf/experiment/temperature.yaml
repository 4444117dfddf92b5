# @package _global_
# Monthly temperatures under a yearly season, with forecasts scored on the last quarter.
defaults:
  - override /data: temperature

season: 365.2425 # days
holdout: 0.25
leads: [1, 3, 6, 12] # months
