# @package _global_
# One current in two delay coordinates, where all three velocities apply.
defaults:
  - override /data: thruster

dimension: 2
lag: auto # lag=null fits a hidden coordinate instead
