_target_: invmeas.maps.Triangle
periods: 1
