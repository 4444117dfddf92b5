# @package _global_
# Every component of a chaotic ring, without a mesh.
defaults:
  - override /data: lorenz96
  - override /velocity: quadratic
