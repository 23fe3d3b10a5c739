"""Gathers what values each tensor takes, and chooses the grid that holds them with the least error."""

import numpy as np

from nncc_runtime.types import FLOAT32, INT8, INT16, Array

from ..ir import Graph, Tensor
from ..passes.quantization import Quantization
from ..progress import stage
from .batches import chunks, live_bytes
from .calibration import Calibration

BINS = 2048
TRIED_SHARES = np.geomspace(1, 1 / 16, 40)
"""Of the extremes seen, for each end of a range."""
CLIPPING_WEIGHT = 8
"""The next layer's sums average rounding errors away, but those of clipping all have one sign and add up."""
HEADROOM = 2
"""A 16-bit state has precision to spare, and may grow further on a longer sequence than any of the samples."""


class Spread:
    """A tensor's mean and a histogram of its values. Zeros are left out, since every grid holds them exactly."""

    def __init__(self, size: int) -> None:
        self.low = self.high = 0.0
        self._total, self._samples = np.zeros(size), 0
        self._counts: Array = np.zeros(BINS)

    @property
    def mean(self) -> Array:
        return (self._total / self._samples).astype(FLOAT32)

    def add(self, values: Array) -> None:
        self._samples += len(values)
        centres, counts = self._centres(), self._counts
        self.low, self.high = float(values.min(initial=self.low)), float(values.max(initial=self.high))
        if np.isfinite([self.low, self.high]).all() and self.high - self.low > 1e-30:
            self._total += values.sum(axis=0, dtype=np.float64)
            self._counts = np.bincount(self._bins(centres), counts, BINS)
            self._counts += np.bincount(self._bins(values[values != 0]), minlength=BINS)

    def narrow(self, symmetric: bool = False) -> Quantization:
        """In int8. A range that starts at zero, as after a ReLU, has the zero point -128, and so clamps for free."""
        if not self._counts.any():
            return Quantization(2**-12, 0 if symmetric else -128, INT8)
        lows, highs = self.low * TRIED_SHARES[:, None], self.high * TRIED_SHARES[None, :]
        if symmetric:
            highs = max(-self.low, self.high) * TRIED_SHARES
            lows = -highs * 128 / 127
        centres, scales = self._centres(), (highs - lows) / 255
        clipped = np.square(np.maximum(lows[..., None] - centres, 0)) @ self._counts
        clipped = clipped + np.square(np.maximum(centres - highs[..., None], 0)) @ self._counts
        best = np.argmin(CLIPPING_WEIGHT * clipped + self._counts.sum() * np.square(scales) / 12)
        low, scale = np.broadcast_to(lows, scales.shape).flat[best], scales.flat[best]
        return Quantization(float(np.float32(scale)), round(-128 - low / scale), INT8)

    def wide(self) -> Quantization:
        return Quantization(float(np.float32(HEADROOM * max(-self.low, self.high, 1e-6) / 32767)), 0, INT16)

    def _centres(self) -> Array:
        return self.low + (np.arange(BINS) + 0.5) * (self.high - self.low) / BINS

    def _bins(self, values: Array) -> Array:
        width = (self.high - self.low) / BINS
        return np.clip((values / width - self.low / width).astype(np.intp), 0, BINS - 1)


def observe(graph: Graph, data: Calibration) -> dict[Tensor, Spread]:
    """For each float32 tensor that the samples reach."""
    spreads: dict[Tensor, Spread] = {}

    def watch(tensor: Tensor, values: Array) -> None:
        if tensor.type.dtype == FLOAT32:
            if tensor not in spreads:
                spreads[tensor] = Spread(tensor.type.size)
            spreads[tensor].add(values)

    parts = chunks(len(data), live_bytes(graph) // 16)
    with stage("Calibrating", len(parts)) as advance, np.errstate(all="ignore"):
        for part in parts:
            data[part].run(graph, watch)
            advance()
    return spreads
