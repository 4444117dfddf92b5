_target_: invmeas.maps.Sawtooth
periods: 3
