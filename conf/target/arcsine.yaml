# The logistic map's density, 1 / (pi sqrt(x (1 - x))).
_target_: invmeas.maps.Rosenblatt.from_distribution
distribution:
  _target_: torch.distributions.Beta
  concentration1: 0.5
  concentration0: 0.5
