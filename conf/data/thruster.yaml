# Synthetic: a current like a Hall thruster's breathing mode, in seconds, through an 8-bit digitiser.
defaults:
  - file

example: thruster
periods: null # the length of the recording
spacing: null
forcing: null # the true D of the current's logarithm
sensor_noise: null
seed: null
