_target_: invmeas.maps.Rosenblatt.from_cells
masses:
  _target_: invmeas.maps.targets.checkerboard
  squares: 4
  dark: 0.25 # the density of a dark square over that of a light one
order: null # the order in which coordinates are conditioned, such as [1, 0]
