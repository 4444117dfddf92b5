_target_: invmeas.objectives.distances.KL
