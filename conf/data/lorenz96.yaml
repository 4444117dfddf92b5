# Synthetic: the randomly forced Lorenz-96 ring. Its other keys are the oscillator's.
defaults:
  - van_der_pol

example: lorenz96
coordinates: null
