# @package _global_
# Figure 1: a shift by 3/10, which has period 10.
defaults:
  - override /target: flat
  - override /uniform: translation
