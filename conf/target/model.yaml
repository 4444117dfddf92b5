# The stationary density of a fit.
_target_: invmeas.cli.map.fitted_target
path: ??? # a checkpoint, a run folder or a sweep folder
order: null # the order in which coordinates are conditioned, such as [1, 0]
