_target_: invmeas.maps.Baker
