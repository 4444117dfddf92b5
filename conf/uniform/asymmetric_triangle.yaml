_target_: invmeas.maps.AsymmetricTriangle
peak: 0.3
