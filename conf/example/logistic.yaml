# @package _global_
# Figure 6, left: the logistic map 4x(1 - x).
defaults:
  - override /target: arcsine
  - override /uniform: triangle

start: 0.3
