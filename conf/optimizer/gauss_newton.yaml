_target_: invmeas.training.optimizers.GaussNewton
_partial_: true
