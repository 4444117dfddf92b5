# What the commands share. The microseconds keep two runs of the same second apart.
defaults:
  - _self_
  - override /hydra/job_logging: none

hydra:
  run:
    dir: outputs/${now:%Y-%m-%d}/${now:%H-%M-%S_%f}
  sweep:
    dir: multirun/${now:%Y-%m-%d}/${now:%H-%M-%S_%f}
  callbacks:
    folders:
      _target_: invmeas.cli.folders.Folders
  help:
    template: |
      ${hydra.help.header}
      Choose options with group=option, and set any key below with key=value. A null key is left
      to its default or to the data. With -m, commas make a sweep. See also --hydra-help.

      $CONFIG
