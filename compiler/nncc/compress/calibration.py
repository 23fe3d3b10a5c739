"""The samples that quantising and pruning learn from."""

import os
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from nncc_runtime.data import DataError, Spec, as_samples, read_samples
from nncc_runtime.types import Array

from ..errors import NnccError
from ..ir import Graph, interpret
from ..options import Data
from .batches import Batch, Watch, run


@dataclass(frozen=True)
class Calibration:
    arguments: list[Array]
    """For each of the graph's arguments, its samples. They are shuffled, so that any run of them is a fair draw."""

    @staticmethod
    def read(data: Data, graph: Graph) -> "Calibration":
        specs = [Spec(x.name, x.view.type, x.scale, x.zero_point) for x in graph.inputs]
        if not specs:
            raise NnccError("--calibration: the model has no inputs to give samples for.")
        source = f"{data}: " if isinstance(data, str | os.PathLike) else ""
        try:
            samples = (
                read_samples(Path(data), specs) if isinstance(data, str | os.PathLike) else as_samples(data, specs)
            )
        except DataError as error:
            raise NnccError(f"--calibration: {error}") from error
        for name, x in samples.items():
            if not (finite := np.isfinite(x).all(axis=tuple(range(1, x.ndim)))).all():
                raise NnccError(
                    f"--calibration: {source}sample {finite.argmin()} of input {name!r} "
                    "holds a NaN or an infinity. Remove the samples that are not finite."
                )
        inputs = list(samples.values())
        order = np.random.default_rng(0).permutation(len(inputs[0]))
        return Calibration([x[order] for x in (*inputs, *_states(graph, inputs))])

    def __len__(self) -> int:
        return len(self.arguments[0])

    def __getitem__(self, samples: slice) -> "Calibration":
        return Calibration([x[samples] for x in self.arguments])

    def start(self, graph: Graph) -> Batch:
        return Batch(graph, self.arguments, len(self))

    def run(self, graph: Graph, watch: Watch | None = None) -> list[Array]:
        return run(graph, self.arguments, len(self), watch)


def _states(graph: Graph, inputs: list[Array]) -> list[Array]:
    """The state that each sample meets, if the samples are one stream."""
    count = len(inputs[0])
    states = [np.zeros((count, *x.current.type.shape), x.current.type.dtype) for x in graph.states]
    for index in range(count - 1) if states else ():
        results = interpret(graph, [x[index, ...] for x in (*inputs, *states)])
        for state, value in zip(states, results[len(graph.outputs) :]):
            state[index + 1] = value
    return states
