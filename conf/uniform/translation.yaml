_target_: invmeas.maps.Translation
shift: 0.3 # or a list, with one for each coordinate
