# @package _global_
# Table 1: the exponents of equation 30 for 1, 2, 4, 2^24 and 2^39 periods, as a sweep.
defaults:
  - override /target: arcsine
  - override /uniform: triangle

start: 0.3
lyapunov_steps: 10_000
hydra:
  mode: MULTIRUN
  sweeper:
    params:
      uniform.periods: 1,2,4,16777216,549755813888
