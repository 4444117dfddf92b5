# A correlated normal, transformed through its chain of conditionals.
_target_: invmeas.maps.Rosenblatt.from_distribution
distribution:
  _target_: invmeas.maps.targets.correlated_normal
  dimension: 32
  correlation: 0.9 # of neighbouring coordinates
order: null # the order in which coordinates are conditioned, such as [1, 0]
