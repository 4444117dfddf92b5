# It needs a holdout. An epoch is 20 rounds.
early_stopping:
  _target_: lightning.pytorch.callbacks.EarlyStopping
  monitor: val_loss
  patience: 8
