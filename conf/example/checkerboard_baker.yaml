# @package _global_
# Figures 7 and 8.
defaults:
  - override /target: checkerboard
  - override /uniform: baker
