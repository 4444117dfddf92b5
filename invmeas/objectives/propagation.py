"""The exact likelihood of each timed sample, by the Fokker-Planck equation."""

from dataclasses import dataclass, replace

import torch
from torch import Tensor

from invmeas.data.dataset import Dataset
from invmeas.data.sampling import Sampling
from invmeas.dynamics import SDE
from invmeas.filtering.flow import Flow
from invmeas.filtering.windows import Windows
from invmeas.fokker_planck.lattice import Lattice
from invmeas.objectives.chains import Chain, Hidden, Observed
from invmeas.objectives.innovations import steps_across
from invmeas.objectives.objective import Objective
from invmeas.objectives.strides import WIDEST, stride_within

# Each for one coordinate and for two.
FINENESS = 2.5, 1.6  # nodes to a standard deviation of the transition law
COARSEST = 0.08, 0.25  # the spacing that still shows the field's own features
MOST_NODES = 400, 1200
RUNGS = 4  # spacings to an octave. Like models then share a lattice, and their losses compare
WINDOW = 32  # gaps


@dataclass(eq=False, kw_only=True)
class Propagation(Objective):
    """The likelihood of the transitions under exp(t L), for the model's generator L on a lattice.

    It has none of the Kalman filter's bias where paths spread across the field's features. It suits
    a whole state of one or two coordinates, if a lattice of `MOST_NODES` resolves that spread. A
    dense record is thinned to a `lead` in units of its memory, and at most `budget` gaps are used
    for each rate of sampling.
    """

    lead: float
    budget: int

    uses_times = True

    @property
    def description(self) -> str:
        return "the transitions between samples, by the Fokker-Planck equation"

    def suits(self, sde: SDE, dataset: Dataset) -> bool:
        layout = sde.layout
        plain = not (layout.drivers or layout.angles or layout.bounds)
        whole = sde.whole and not (dataset.delayed or dataset.partial)
        if not (plain and whole and dataset.timed and dataset.dimension <= len(MOST_NODES)):
            return False
        return all(
            _fits(
                sde, dataset, _spacing(sde, dataset, sampling, self._stride(sde, dataset, sampling))
            )
            for sampling in dataset.samplings
        )

    def setup(self) -> None:
        samplings = self.dataset.samplings
        self.strides = [self._stride(self.sde, self.dataset, each) for each in samplings]
        self.parts = list(map(self._part, samplings, self.strides))
        self.fresh = True

    def refresh(self) -> None:
        """Lay a finer lattice where the law has grown too narrow for the last."""
        if self.fresh:
            self.fresh = False
            return
        sde, dataset = self.sde, self.dataset
        for index, (sampling, stride) in enumerate(
            zip(dataset.samplings, self.strides, strict=True)
        ):
            spacing = _spacing(sde, dataset, sampling, stride)
            coarse = (self.parts[index][1].lattice.spacing > 1.25 * spacing).any()
            if coarse and _fits(sde, dataset, spacing):
                self.parts[index] = self._part(sampling, stride)

    def loss(self) -> Tensor:
        return torch.stack([weight * chain.loss() for weight, chain in self.parts]).sum()

    def curvature(self) -> Tensor:
        return torch.stack([weight * chain.curvature() for weight, chain in self.parts]).sum(0)

    def _stride(self, sde: SDE, dataset: Dataset, sampling: Sampling) -> int:
        stride = stride_within(sde, dataset, sampling, self.lead, WIDEST)
        while not len(Windows.cut(dataset, sampling, stride, 1, 400)):
            stride //= 2
        return stride

    def _part(self, sampling: Sampling, stride: int) -> tuple[float, Chain]:
        """A chain and its weight. Thinned windows overlap, and hold only one record's worth."""
        sde, dataset = self.sde, self.dataset
        spacing = _spacing(sde, dataset, sampling, stride)
        while not _fits(sde, dataset, spacing):
            spacing = spacing * 2 ** (1 / RUNGS)
        windows = Windows.cut(dataset, sampling, stride, WINDOW, self.budget // WINDOW)
        windows = replace(windows, observed=_boxed(sde, windows.observed))
        kind = Hidden if sde.sensor().any() else Observed
        chain = kind(sde, dataset, _lattice(sde, dataset, spacing), windows)
        return min(1.0, len(sampling.rows) / (stride * chain.count)), chain


@torch.no_grad()
def _spacing(sde: SDE, dataset: Dataset, sampling: Sampling, stride: int) -> Tensor:
    """That which resolves most transitions, linearised, as functions of their end and start."""
    windows, axis = Windows.cut(dataset, sampling, stride, 1, 400), dataset.dimension - 1
    flow = Flow.run(sde, windows, dataset.states[windows.rows], steps_across(sde, dataset, windows))
    precisions = torch.linalg.inv_ex(flow.spreading(sde)).inverse
    both = torch.cat([precisions, flow.transitions.mT @ precisions @ flow.transitions], 1)
    sharpness = both.diagonal(dim1=2, dim2=3).abs().amax(1).nan_to_num(1e12).quantile(0.75, dim=0)
    octaves = (sharpness.rsqrt() / FINENESS[axis] / COARSEST[axis]).clamp(1e-4, 1).log2()
    return COARSEST[axis] * ((RUNGS * octaves).round() / RUNGS).exp2()


def _fits(sde: SDE, dataset: Dataset, spacing: Tensor) -> bool:
    most = MOST_NODES[dataset.dimension - 1]
    # Samples of unit variance span two units at least. On few of them, nodes would lie in islands.
    return bool((spacing > 4 / most).all()) and len(_lattice(sde, dataset, spacing)) <= most


def _lattice(sde: SDE, dataset: Dataset, spacing: Tensor) -> Lattice:
    return Lattice.around(_boxed(sde, dataset.states[:: 1 + len(dataset) // 200_000]), spacing)


def _boxed(sde: SDE, states: Tensor) -> Tensor:
    """With stray samples moved to the walls of the mesh's box."""
    return states.clamp(*states.new_tensor(sde.layout.box).T)
