_target_: invmeas.PiecewiseConstant
smoothness: null
