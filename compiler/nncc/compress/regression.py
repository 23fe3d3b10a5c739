"""Refits a layer's weights by least squares to the dense layer's sums, while a mask takes them away.

The mask and the weights are found together by the alternating direction method of multipliers: a free solution, and
its masked copy, are pulled towards each other.
"""

from dataclasses import replace
from functools import cached_property

import numpy as np

from nncc_runtime.ops import Conv
from nncc_runtime.types import FLOAT32, Array, ceil_div

from .batches import chunks, patches

WIDEST = 2048
"""A longer filter is cut into parts that are fitted apart, since time and memory grow with the square of a part."""
ENOUGH_PIXELS = 1 << 16
DAMPING = 0.01
"""Draws the weights towards the dense ones, which is all there is to go by for inputs that the samples never excite."""
COUPLING = 0.5
POLISHING_STEPS = 16


class Regression:
    """It works on [part, filter, weight], where a part is a group or some of one, in units of each input's spread."""

    def __init__(self, conv: Conv, dense: Array, actual: Array) -> None:
        """From batches of the layer's input: in the dense model, and in the model as pruned so far."""
        self.conv = conv
        self._length = conv.filters.weights[0].size
        self._pieces = ceil_div(self._length, WIDEST)
        original = self._cut(conv.filters.weights.reshape(conv.groups, -1, self._length))
        pixels = conv.window.images * conv.window.rows.outputs * conv.window.columns.outputs
        count = min(len(dense), ceil_div(ENOUGH_PIXELS, pixels))

        def inputs(x: Array) -> Array:
            return self._cut(patches(conv, x))

        dense, actual, is_dense = dense[:count], actual[:count], actual is dense
        centre, self._centre = (inputs(x.mean(0, keepdims=True)).mean(1, keepdims=True) for x in (dense, actual))
        self._mean_sums = (original * centre).sum(axis=2)
        gram, cross = np.zeros((len(original), original.shape[2], original.shape[2]), FLOAT32), np.zeros_like(original)
        # Adding to the matrix costs as much as a few hundred pixels do, however few there are.
        for chunk in chunks(count, pixels * min(self._length * conv.groups, 1024)):
            x = inputs(actual[chunk]) - self._centre
            gram += x.mT @ x
            cross += original @ (x if is_dense else inputs(dense[chunk]) - centre).mT @ x

        variances = np.einsum("pii->pi", gram)
        damping = DAMPING * (variances + (variances.mean() or 1))
        variances += damping
        spread = np.sqrt(variances)[:, None, :]
        self._spread, self._gram = spread, gram / spread / spread.mT
        self._cross = (cross + original * damping[:, None, :]) / spread
        self._dense = self._masked = self._free = original * spread
        self._debt, self._mask = np.zeros_like(original), original != 0

    def scores(self) -> Array:
        """How much each weight is worth keeping, whether or not it is kept now."""
        return self._joined(np.square(self._free) * (self._dense != 0))

    def restrict(self, mask: Array) -> None:
        """One step towards the best weights under this mask. A weight that was zero stays so."""
        self._mask = self._cut(mask.reshape(self.conv.groups, -1, self._length)) & (self._dense != 0)
        self._masked = self._free * self._mask
        self._debt = self._free - self._masked
        self._free = (self._cross + COUPLING * (self._masked - self._debt)) @ self._inverse + self._debt

    def error(self) -> float:
        """The squared error of the sums, as a share of their variance."""
        return self._energy(self._masked - self._dense) / self._variance

    def polish(self) -> None:
        """Solves for the last mask, by conjugate gradients."""

        def dot(a: Array, b: Array) -> Array:
            return np.asarray((a * b).sum(axis=2, keepdims=True) + 1e-30)

        direction = residual = (self._cross - self._masked @ self._gram) * self._mask
        for _ in range(POLISHING_STEPS):
            change, size = direction @ self._gram * self._mask, dot(residual, residual)
            step = size / dot(direction, change)
            self._masked, residual = self._masked + step * direction, residual - step * change
            direction = residual + dot(residual, residual) / size * direction

    def fitted(self) -> Conv:
        """The bias keeps the mean of each sum."""
        weights, filters = self._masked / self._spread, self.conv.filters
        lost = self._mean_sums - (weights * self._centre).sum(axis=2)
        bias = filters.bias + lost.reshape(self.conv.groups, self._pieces, -1).sum(axis=1).reshape(-1)
        return replace(self.conv, filters=replace(filters, weights=self._joined(weights), bias=bias, scale=None))

    @cached_property
    def _inverse(self) -> Array:
        return np.linalg.inv(self._gram + COUPLING * np.eye(self._gram.shape[1], dtype=FLOAT32))

    @cached_property
    def _variance(self) -> float:
        return self._energy(self._dense) or 1.0

    def _energy(self, weights: Array) -> float:
        return float((weights @ self._gram * weights).sum(dtype=np.float64))

    def _cut(self, x: Array) -> Array:
        """From [group, row, weight] to [part, row, weight]."""
        if self._pieces == 1:
            return x
        padded = np.pad(x, [(0, 0), (0, 0), (0, -self._length % self._pieces)])
        groups, rows = x.shape[:2]
        return padded.reshape(groups, rows, self._pieces, -1).swapaxes(1, 2).reshape(groups * self._pieces, rows, -1)

    def _joined(self, x: Array) -> Array:
        rows = x.reshape(self.conv.groups, self._pieces, *x.shape[1:]).swapaxes(1, 2).reshape(self.conv.outputs, -1)
        return rows[:, : self._length].reshape(self.conv.filters.weights.shape)
