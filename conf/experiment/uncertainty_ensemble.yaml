# @package _global_
# One member of an ensemble: sweep over seed, or set members.
defaults:
  - override /data: van_der_pol

bootstrap: true
