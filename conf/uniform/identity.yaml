_target_: invmeas.maps.Identity
