"""The Lightning module, optimizers, recipes, and the course of a fit."""

from invmeas.training.api import fit, observe
from invmeas.training.fitting import Fitting
from invmeas.training.journal import Journal
from invmeas.training.module import StageModule
from invmeas.training.recipe import Recipe, Stage
from invmeas.training.settings import Settings

__all__ = ["Fitting", "Journal", "Recipe", "Settings", "Stage", "StageModule", "fit", "observe"]
