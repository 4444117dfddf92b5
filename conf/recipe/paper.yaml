# The published method: Adam on one distance, with upwind fluxes and a small fixed diffusion.
diffusion: 1.0e-3
scouting:
  - name: paper
    rounds: 50
    tolerance: 0
    optimizer: adam
    hold: [diffusion, sensor, log_rate]
    objectives:
      density: {cells: [200, 80, 24], trust: 1, smoothing: 1.0, scheme: upwind, teleport: 1.0e-6}
