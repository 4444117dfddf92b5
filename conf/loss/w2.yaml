_target_: invmeas.objectives.distances.Wasserstein
