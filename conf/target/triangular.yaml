# The density 2 - 4 |x - 1/2| on [0, 1].
_target_: invmeas.maps.Rosenblatt.from_distribution
distribution:
  _target_: scipy.stats.triang
  c: 0.5
