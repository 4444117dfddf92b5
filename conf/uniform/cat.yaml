_target_: invmeas.maps.Cat
