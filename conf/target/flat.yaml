# The uniform density on [0, 1], for which M is the uniform map itself.
_target_: invmeas.maps.Rosenblatt.from_cells
masses: [1.0]
