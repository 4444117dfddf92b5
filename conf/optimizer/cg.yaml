_target_: invmeas.training.optimizers.ConjugateGradients
_partial_: true
