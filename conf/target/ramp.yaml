# The density 2x on [0, 1].
_target_: invmeas.maps.Rosenblatt.from_distribution
distribution:
  _target_: torch.distributions.Beta
  concentration1: 2.0
  concentration0: 1.0
