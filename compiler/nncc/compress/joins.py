"""A dense layer over several int8 tensors side by side, such as a recurrent layer's input and its state.

Their ranges have nothing in common, so each keeps its own grid, and the weights and the bias make up the difference.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from nncc_runtime.ops import Conv, Filters
from nncc_runtime.types import FLOAT32, INT8, Array

from ..ir import Builder, View
from ..passes.quantization import Quantization
from .steps import rounded

MOST_IMBALANCE = 8
"""Weights that share a scale with ones so much larger lose 3 of their 8 bits."""


@dataclass(frozen=True)
class Join:
    pieces: Sequence[range]
    """The channels of each, in order."""
    grids: Sequence[Quantization]

    @property
    def grid(self) -> Quantization:
        """That which the joined integers are declared to have."""
        return Quantization(max(how.scale for how in self.grids), 0, INT8)

    def multiply(self, b: Builder, conv: Conv, x: View, mean: Array) -> View:
        """As one layer, which is faster, unless a piece's weights need scales of their own."""
        sizes = [len(piece) for piece in self.pieces]
        factor = np.repeat([how.scale / self.grid.scale for how in self.grids], sizes).astype(FLOAT32)
        offset = np.repeat([-how.zero_point * how.scale for how in self.grids], sizes).astype(FLOAT32)
        weights, mean = conv.filters.weights * factor, (mean - offset) / factor
        bias = conv.filters.bias + conv.filters.weights[:, 0, 0] @ offset

        peaks = [float(np.abs(weights[..., piece]).max(axis=3).mean()) for piece in self.pieces]
        sums: list[View] = []
        for piece in self.pieces if max(peaks) > MOST_IMBALANCE * min(peaks) > 0 else [range(conv.inputs)]:
            part = replace(conv, filters=Filters(weights[..., piece], np.zeros_like(bias) if sums else bias))
            sums.append(b.add(rounded(part, mean[..., piece], self.grid), x.slice(2, piece)))
        return b.map(lambda first, *others: sum(others, first), *sums) if len(sums) > 1 else sums[0]
