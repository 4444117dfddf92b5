# A synthetic coin, drawn by code.
_target_: invmeas.maps.Rosenblatt.from_cells
masses:
  _target_: invmeas.maps.targets.coin
  pixels: 256
order: null # the order in which coordinates are conditioned, such as [1, 0]
