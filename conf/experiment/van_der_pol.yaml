# @package _global_
# The whole field of an oscillator from slow, uneven samples.
defaults:
  - override /data: van_der_pol
