# @package _global_
# Figure 4 and equation 25.
defaults:
  - override /target: ramp
  - override /uniform: triangle

start: 0.3
