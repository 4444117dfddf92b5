# The tent map, with the thirds of its range permuted. The last map acts first.
_target_: invmeas.maps.Composition
_args_:
  - _target_: invmeas.maps.Permutation
    order: [2, 0, 1]
  - _target_: invmeas.maps.Triangle
    periods: 1
