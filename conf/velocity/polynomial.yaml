_target_: invmeas.Polynomial
degree: null
