# Keeps the epoch with the best forecasts of the holdout, beside the final model.ckpt.
model_checkpoint:
  _target_: lightning.pytorch.callbacks.ModelCheckpoint
  dirpath: ${hydra:runtime.output_dir}/checkpoints
  monitor: val_loss
