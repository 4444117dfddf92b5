"""Hydra configs, shipped in the package as `invmeas.conf`."""
