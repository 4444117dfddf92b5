# @package _global_
# Figures 1 and 3: the uniform maps of the interval, as a sweep.
defaults:
  - override /target: flat
  - override /uniform: triangle

hydra:
  mode: MULTIRUN
  sweeper:
    params:
      uniform: identity,sawtooth,triangle,asymmetric_triangle
