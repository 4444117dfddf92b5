_target_: invmeas.objectives.distances.JensenShannon
