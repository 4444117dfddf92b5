# @package _global_
# Figure 10 with irrational shifts.
defaults:
  - override /target: picture
  - override /uniform: golden
