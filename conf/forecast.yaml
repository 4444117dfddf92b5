# invmeas forecast. Null keys of `data` are taken from the fit.
defaults:
  - command
  - _self_
  - data: file
  - velocity: null # a module of your own is chosen again, as it was for the fit

checkpoint: ??? # a model.ckpt, a run's folder, or a sweep's folder as an ensemble
horizon: 50 # in sampling steps
levels: [0.05, 0.25, 0.5, 0.75, 0.95] # of the quantiles in forecast.csv
inputs: null # hold these, as in {voltage: 2}; null takes them from the file's last, unobserved rows
seed: 0

hydra:
  help:
    header: |
      invmeas forecast: carry on the recording at data.path, or else the fitted one, with bands.
