# @package _global_
# Figure 5.
defaults:
  - override /target: ramp
  - override /uniform: sawtooth

start: 0.3
