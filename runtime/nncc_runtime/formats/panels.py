"""Dense filters as one stream, in the order in which vector kernels load them."""

import math
from dataclasses import dataclass

import numpy as np

from ..ops import Filters
from ..types import FLOAT32, INT8, INT32, UINT32, Array, DType, Shape, ceil_div, round_up
from .base import FilterFormat


@dataclass(frozen=True)
class Panels(FilterFormat):
    """One array, `weights`, of panels. A panel holds `block` filters, and is filled up with filters of zeros.

    Its taps go by [column, row, channel], in steps of `depth`, as [step, filter, tap of the step]. Then come its
    `parameters`, each as one word a filter.
    """

    shape: Shape
    dtype: DType
    parameters: tuple[str, ...]
    """Names of parts of `Filters`."""
    span: int
    """Each run of this many filters starts a new panel. The last run goes back over filters to be as long."""
    block: int
    depth: int = 1
    padded: bool = False
    """Whether zeros fill up the last step. If not, the first step is the shorter one."""
    evens_first: bool = False
    """Whether a panel's parameters have those of its even filters before those of the odd ones."""
    input_offset: int = 0
    """What the kernel adds to its input. The stored bias takes it out again, modulo 2**32."""
    trimmed: bool = False
    """Whether the filters of zeros are left out, which needs steps of whole words. Loads then run on into other
    filters, and at the end into one word of zeros for each filter left out of a panel."""

    @property
    def taps(self) -> int:
        """As stored."""
        return round_up(math.prod(self.shape[1:]), self.depth if self.padded else 1)

    @property
    def panel_bytes(self) -> int:
        return self.block * (self.taps * self.dtype.itemsize + 4 * len(self.parameters))

    @property
    def span_bytes(self) -> int:
        return (self.span if self.trimmed else round_up(self.span, self.block)) * self.panel_bytes // self.block

    def nbytes(self, filters: Filters) -> int:
        return ceil_div(self.shape[0], self.span) * self.span_bytes + self._slack_bytes

    def encode(self, filters: Filters) -> dict[str, Array]:
        weights = filters.weights.transpose(0, 2, 1, 3).reshape(self.shape[0], -1)
        parts = {name: getattr(filters, name).astype(self._word) for name in self.parameters}
        parts["bias"] -= self._correction(weights)
        slots = self._slots()

        def by_panel(values: Array) -> Array:
            return np.asarray(np.concatenate([values, np.zeros_like(values[:1])])[slots])

        weights = by_panel(np.pad(weights, [(0, 0), (0, self.taps - weights.shape[1])]))
        first, rest = np.split(weights, [self.taps % self.depth], axis=2)
        steps = rest.reshape(len(slots), self.block, self.taps // self.depth, self.depth).swapaxes(1, 2)
        pieces = [first, steps, *(by_panel(part)[:, self._lanes] for part in parts.values())]
        rows = [np.ascontiguousarray(piece).ravel().view(np.uint8).reshape(len(slots), -1) for piece in pieces]
        stream = np.pad(np.hstack(rows)[self._stored()], (0, self._slack_bytes))
        return {"weights": stream.view(FLOAT32 if self.dtype == FLOAT32 else UINT32)}

    def decode(self, arrays: dict[str, Array]) -> Filters:
        count, rows, columns, channels = self.shape
        stored, stream = self._stored(), arrays["weights"].view(np.uint8)
        panels = np.zeros(stored.shape, np.uint8)
        panels[stored] = stream[: stream.size - self._slack_bytes]
        panels = panels.view(self.dtype)
        first, steps, words = np.split(panels, [self.taps % self.depth * self.block, self.taps * self.block], axis=1)
        steps = steps.reshape(len(panels), -1, self.block, self.depth).swapaxes(1, 2)
        places = np.unique(self._slots(), return_index=True)[1][:count]

        weights = np.hstack([piece.reshape(len(panels) * self.block, -1) for piece in (first, steps)])
        weights = weights[places, : rows * columns * channels]
        lanes = words.copy().view(self._word).reshape(len(panels), -1, self.block)[..., np.argsort(self._lanes)]
        parts = {name: lanes[:, i].ravel()[places] for i, name in enumerate(self.parameters)}
        return Filters(
            weights.reshape(count, columns, rows, channels).transpose(0, 2, 1, 3),
            parts["bias"] + self._correction(weights),
            parts.get("multiplier"),
            parts["shift"].astype(INT8) if "shift" in parts else None,
        )

    @property
    def _word(self) -> DType:
        return FLOAT32 if self.dtype == FLOAT32 else INT32

    @property
    def _lanes(self) -> Array:
        lanes = np.arange(self.block)
        return np.concatenate([lanes[::2], lanes[1::2]]) if self.evens_first else lanes

    def _slots(self) -> Array:
        """Which filter lies at each [panel, place]; one past the last for a filter of zeros."""
        count, places = self.shape[0], np.arange(round_up(self.span, self.block))
        starts = np.minimum(np.arange(0, count, self.span), count - self.span)
        return np.where(places < self.span, starts[:, None] + places, count).reshape(-1, self.block)

    @property
    def _slack_bytes(self) -> int:
        return -self.span % self.block * 4 * self.trimmed

    def _stored(self) -> Array:
        """Whether the stream holds each [panel, byte]."""
        kept = (self._slots() < self.shape[0]) | (not self.trimmed)
        return np.tile(kept.repeat(4, axis=1), self.panel_bytes // (4 * self.block) + 1)[:, : self.panel_bytes]

    def _correction(self, weights: Array) -> Array | int:
        return weights.sum(axis=1, dtype=INT32) * self.input_offset if self.input_offset else 0
