# @package _global_
# Figure 9 and equation 34.
defaults:
  - override /target: checkerboard
  - override /uniform: product
