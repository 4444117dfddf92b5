defaults:
  - default

progress: false
tensorboard: false
