_target_: invmeas.MLP
width: null
depth: null
