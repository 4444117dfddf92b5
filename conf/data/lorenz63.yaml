# Synthetic: the randomly forced Lorenz-63 system. Its keys are the oscillator's.
defaults:
  - van_der_pol

example: lorenz63
