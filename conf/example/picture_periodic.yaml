# @package _global_
# Figure 10 with the printed shifts, whose orbit has only five points.
defaults:
  - override /target: picture
  - override /uniform: translation

uniform:
  shift: [0.6, 0.2]
