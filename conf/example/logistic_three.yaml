# @package _global_
# Figure 6, right: equation 30 with three periods, which is no power of the logistic map.
defaults:
  - override /target: arcsine
  - override /uniform: triangle

uniform:
  periods: 3
start: 0.3
