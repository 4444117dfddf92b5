_target_: invmeas.training.optimizers.LBFGS
_partial_: true
