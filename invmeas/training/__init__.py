"""The Lightning modules, optimizers, recipes, and the course of a fit."""

from invmeas.training.api import fit
from invmeas.training.datamodule import SDEDataModule
from invmeas.training.journal import Journal
from invmeas.training.module import SDEModule
from invmeas.training.recipe import Recipe, Stage
from invmeas.training.settings import Settings

__all__ = ["Journal", "Recipe", "SDEDataModule", "SDEModule", "Settings", "Stage", "fit"]
