# One very short stage, for `--quick`. It shows that a study runs, and its figures mean nothing.
scouting:
  - name: quick
    rounds: 4
    tolerance: 0
    hold: [sensor]
    objectives:
      prior: {}
      density: {cells: [24, 10, 5], trust: 100, smoothing: 1.0, scheme: upwind, teleport: 1.0e-4}
      transitions: {lead: 0.3, budget: 300}
