# invmeas map: the orbit of M = R^-1 o U o R, for the transform R of a target and a uniform map U.
defaults:
  - command
  - _self_
  - target: picture
  - uniform: triangle
  - example: null

steps: 1_000_000 # points in the orbit
lyapunov_steps: 100_000
start: null # a point in the target's coordinates; null draws one from the target
seed: 0 # for that point, and for the independent draws that the orbit is compared with

hydra:
  help:
    header: |
      invmeas map: build a map with a prescribed invariant density, and run its orbit.

      target   picture, image, model, checkerboard, gaussian, arcsine, ramp, triangular, flat
      uniform  triangle, asymmetric_triangle, sawtooth, baker, cat, translation, golden, identity,
               permuted, product
      example  a ready pair, such as logistic or picture_cat; docs/maps.md lists them
