# One map for each coordinate.
_target_: invmeas.maps.Product
_args_:
  - _target_: invmeas.maps.AsymmetricTriangle
    peak: 0.3
  - _target_: invmeas.maps.AsymmetricTriangle
    peak: 0.9
