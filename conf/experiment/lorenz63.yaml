# @package _global_
# The first component of Lorenz-63 from untimed samples, with the other two known.
defaults:
  - override /data: lorenz63

data:
  timed: false
  forcing: 10.0
diffusion: ${data.forcing} # known for the built-in data only; learned for a file
known:
  1: x*(28 - z) - y
  2: x*y - 8/3*z
