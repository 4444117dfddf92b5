_target_: invmeas.objectives.distances.L2
