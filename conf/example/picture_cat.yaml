# @package _global_
# Figure 10 with a chaotic map, as its authors suggest.
defaults:
  - override /target: picture
  - override /uniform: cat
