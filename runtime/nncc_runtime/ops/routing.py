"""Dynamic routing between capsules, after Sabour, Frosst and Hinton (2017), and its selective form."""

import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from ..layout import Layout
from ..types import FLOAT32, INT8, INT16, INT64, Array, TensorType
from .base import RowwiseOp, require
from .conv import Conv
from .elementwise import fold_in_order
from .softmax import Softmax
from .squash import LARGEST_CAPSULE, Squasher

COEFFICIENT_BITS = 12
THRESHOLD_BITS = 15
POWERS = np.rint(2 ** (15 - (np.arange(256) + 0.5) / 256)).astype(np.uint16)
"""Of a half, through one halving."""


class Pass(NamedTuple):
    """Counts of input capsules in one pass over them, which is a feedback step and the next forward step."""

    read: int
    measured: int = 0
    """Those whose norm was taken, because the sign of their agreement did not settle their cosine's side."""
    updated: int = 0
    coupled: int = 0
    """The primary capsules that needed a softmax."""


@dataclass(frozen=True, eq=False)
class Routing(RowwiseOp):
    """From input capsules [row, primary capsule, output, element] to output capsules [row, output, element].

    It takes float32 to float32, or int8 with the zero point 0 to int16 with `CAPSULE_BITS`.
    """

    mnemonic = "routing"
    squasher: Squasher
    iterations: int
    gate: int | None = None
    """If routing is selective, the threshold of the cosine times its magnitude, with `THRESHOLD_BITS`."""
    decay: int = 0
    """In integers: with 32 fraction bits, from a logit's distance below the greatest to a position in `POWERS`."""

    @property
    def is_integer(self) -> bool:
        return self.decay > 0

    @property
    def history_shift(self) -> int:
        """Keeps the sum of the outputs so far within 16 bits."""
        return max(self.iterations - 2, 0).bit_length() if self.gate is None else 0

    def first_coefficient(self, outputs: int) -> float:
        return round((1 << COEFFICIENT_BITS) / outputs) if self.is_integer else 1 / outputs

    def details(self) -> str:
        if self.gate is None:
            return f"{self.iterations} iterations"
        threshold = math.copysign(math.sqrt(abs(self.gate) / (1 << THRESHOLD_BITS)), self.gate)
        return f"{self.iterations} iterations, above a cosine of {threshold:.2f}"

    def result_type(self, *inputs: TensorType) -> TensorType:
        (x,) = inputs
        require(len(x.shape) == 4 and x.shape[3] <= LARGEST_CAPSULE, "routing takes four axes, with a short last one")
        require(x.dtype == (INT8 if self.is_integer else FLOAT32), f"this routing does not take {x.dtype}")
        require(self.iterations > 0, "routing makes at least one iteration")
        return TensorType(INT16 if self.is_integer else FLOAT32, (x.shape[0], *x.shape[2:]))

    def macs(self, *inputs: TensorType) -> int:
        return inputs[0].size * (2 * self.iterations - 1)

    def evaluate_rows(self, rows: range, *inputs: Array) -> Array:
        return self.route(inputs[0])[0]

    def route(self, capsules: Array) -> tuple[Array, list[Pass]]:
        """The output capsules, and what each iteration took in all rows together."""
        u = capsules.astype(INT64 if self.is_integer else FLOAT32)
        coefficients = np.full(u.shape[:3], self.first_coefficient(u.shape[2]), u.dtype)
        passes = [Pass(coefficients.size)]
        with np.errstate(all="ignore"):
            outputs = (self._exact if self.gate is None else self._selective)(u, coefficients, passes)
        return outputs.astype(INT16 if self.is_integer else FLOAT32), passes

    def _exact(self, u: Array, coefficients: Array, passes: list[Pass]) -> Array:
        """A logit is a sum of agreements, and so the agreement with the sum of the outputs: none is stored."""
        outputs = self.squasher(_weighted(u, coefficients))
        history = np.zeros_like(outputs)
        for _ in range(1, self.iterations):
            history += outputs >> self.history_shift if self.is_integer else outputs
            outputs = self.squasher(_weighted(u, self._softmax(_dot(u, history[:, None]))))
            passes.append(Pass(coefficients.size, 0, coefficients.size, math.prod(u.shape[:2])))
        return outputs

    def _selective(self, u: Array, coefficients: Array, passes: list[Pass]) -> Array:
        """A pair that is skipped once keeps its logit and its coefficient for good."""
        assert self.gate is not None
        logits, active, squares = np.zeros_like(coefficients), np.ones(coefficients.shape, bool), _dot(u, u)
        updated = _weighted(u, coefficients)
        skipped = np.zeros_like(updated)
        for _ in range(1, self.iterations):
            outputs = self.squasher(updated + skipped)[:, None]
            agreements, limits = _dot(u, outputs), _dot(outputs, outputs) * self.gate
            limits = limits >> THRESHOLD_BITS if self.is_integer else limits / (1 << THRESHOLD_BITS)
            read, measured = active, active & ((agreements > 0) == (self.gate >= 0))
            active = active & (agreements * np.abs(agreements) > squares * limits)
            # The skipped sum takes over all but what is updated, so that skipping costs no addition.
            skipped = skipped + updated - _weighted(u, coefficients * active)
            logits = logits + agreements * active
            coefficients = np.where(active, self._softmax(logits), coefficients)
            updated = _weighted(u, coefficients * active)
            passes.append(Pass(*(int(x.sum()) for x in (read, measured, active, active.any(axis=2)))))
        return self.squasher(updated + skipped)

    def _softmax(self, logits: Array) -> Array:
        if not self.is_integer:
            return Softmax().evaluate(logits.reshape(-1, logits.shape[2]))[0].reshape(logits.shape)
        position = (logits.max(axis=2, keepdims=True) - logits) * self.decay >> 32
        powers = POWERS[position & 255].astype(INT64) >> np.minimum(position >> 8, 16)
        share, shift = (1 << 30) // powers.sum(axis=2, keepdims=True), 30 - COEFFICIENT_BITS
        return np.asarray((powers * share + (1 << shift - 1)) >> shift)


def _dot(a: Array, b: Array) -> Array:
    return fold_in_order("add", a * b)


def _weighted(u: Array, coefficients: Array) -> Array:
    return np.asarray((u * coefficients[..., None]).sum(axis=1))


@dataclass(frozen=True, eq=False)
class PredictAndRoute(RowwiseOp):
    """Routing with the matrices that make its input capsules, for hardware that keeps those to itself."""

    mnemonic = "routing"
    matrices: Conv
    """Of one pixel, with a group for each primary capsule."""
    capsules: Layout
    """Where `routing` finds its input among the results of `matrices`."""
    routing: Routing

    def details(self) -> str:
        return f"{self.matrices.groups} primary capsules, {self.routing.details()}"

    def result_type(self, *inputs: TensorType) -> TensorType:
        return self.routing.result_type(TensorType(self.matrices.result_type(*inputs).dtype, self.capsules.shape))

    def macs(self, *inputs: TensorType) -> int:
        return self.matrices.macs(*inputs) + self.routing.macs(TensorType(INT8, self.capsules.shape))

    def evaluate_rows(self, rows: range, *inputs: Array) -> Array:
        return self.routing.route(self.predict(inputs[0]))[0]

    def predict(self, primary: Array) -> Array:
        return self.capsules.on(self.matrices.evaluate(primary)[0].reshape(-1))
