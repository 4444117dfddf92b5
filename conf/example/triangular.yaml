# @package _global_
# Figure 2 and equation 15.
defaults:
  - override /target: triangular
  - override /uniform: triangle

start: 0.3
