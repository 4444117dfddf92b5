# @package _global_
# A correlated target in 32 dimensions, under a sawtooth in each coordinate.
defaults:
  - override /target: gaussian
  - override /uniform: sawtooth

steps: 100_000
lyapunov_steps: 10_000
