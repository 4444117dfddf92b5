# invmeas compare. It writes into the sweep's folder, so it has no folder of its own.
defaults:
  - _self_
  - override hydra/job_logging: none

sweep: ??? # the folder of a sweep of fits

hydra:
  run:
    dir: .
  output_subdir: null
  help:
    template: |
      invmeas compare sweep=FOLDER: write a sweep's summary.csv and comparison.html again.
