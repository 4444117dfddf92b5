# From coarse to fine. `clock` says whether a stage is for a model that runs on the data's time.
# A stage leaves out the objectives that the data cannot serve, such as a mesh in four dimensions.
starts: 8
scouting:
  - name: coarse
    clock: false
    cold: true
    rounds: 20
    tolerance: 0.1
    hold: [diffusion, sensor]
    objectives:
      prior: {}
      density: {cells: [64, 28, 14], trust: 1000, smoothing: 1.0, scheme: central, teleport: 1.0e-4}
  - name: fine
    clock: false
    rounds: 25
    tolerance: 0.3
    hold: [sensor]
    objectives:
      prior: {}
      density: &density {cells: [128, 40, 18], trust: 300, smoothing: 1.0, scheme: central, teleport: 1.0e-4}
      stationarity: &stationarity {budget: 10000, features: [40, 240, 300], slack: 0.03}
  - name: follow
    clock: true
    adapt_prior: true
    rounds: 12
    tolerance: 5
    objectives:
      prior: {}
      density: &guard {<<: *density, trust: 100}
      attraction: &attraction {trust: 1000, pull: 0.1}
      transitions: {lead: 0.7, budget: 8000}
finishing:
  - &sharpen
    name: sharpen
    clock: false
    rounds: 25
    tolerance: 0.3
    hold: [sensor]
    objectives:
      prior: {}
      density: {<<: *density, trust: 20}
      stationarity: {<<: *stationarity, budget: 100000, slack: 0.003}
  - {<<: *sharpen, name: prune, prune: true}
  - name: track
    clock: true
    adapt_prior: true
    rounds: 12
    tolerance: 5
    objectives:
      prior: {}
      density: *guard
      attraction: *attraction
      transitions: {lead: 0.7, delay_lead: 3, budget: 30000}
  - &settle
    name: settle
    clock: true
    adapt_prior: true
    doubt_sensor: true
    rounds: 8
    tolerance: 30
    objectives:
      prior: {}
      density: *guard
      attraction: *attraction
      stationarity: {<<: *stationarity, budget: 30000, slack: 0.003}
      transitions: {lead: 0.7, budget: 100000, delay_lead: 8, debias: true}
  - {<<: *settle, name: prune, prune: true, doubt_sensor: false, rounds: 3}
