# Synthetic: a randomly forced Van der Pol oscillator, sampled slowly and unevenly.
defaults:
  - file

example: van_der_pol
samples: null
spacing: null # the mean time between samples
jitter: null # how far a step strays from the mean, as a share of it
forcing: null # the true D
sensor_noise: null # the true standard deviation
timed: null # false withholds the timestamps
seed: null # of the data, apart from the fit's
