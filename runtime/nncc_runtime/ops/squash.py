"""The squash of capsule networks, which keeps a vector's direction and brings its length below 1."""

from dataclasses import dataclass

import numpy as np

from ..expr import Expr
from ..records import Record
from ..types import FLOAT32, INT8, INT64, Array, TensorType
from .base import RowwiseOp, require
from .elementwise import fold_in_order

LARGEST_CAPSULE = 128
NORM_BITS = 12
"""The fraction bits of a norm, and also how many bits of each element it is taken from."""
CAPSULE_BITS = 14
"""The fraction bits of a squashed capsule."""
LENGTH_BITS = 15
FACTOR_BITS = 20
BLEND_BITS = 10
STEPS = 32
"""A table has this many entries for each doubling of the norm, after twice as many that count single units."""
LAST_OCTAVE = 13
"""From there on, with norms of 64 and more, the squashed length is taken not to change."""


@dataclass(frozen=True, eq=False)
class Squasher(Record):
    """A way to squash along the last axis: floats to floats, or integers to integers with `CAPSULE_BITS`."""

    def __call__(self, s: Array) -> Array:
        raise NotImplementedError


@dataclass(frozen=True, eq=False)
class FormulaSquasher(Squasher):
    """In floats, as the model spells it, with any epsilon."""

    factor: Expr
    """Of the squared norm."""

    def __call__(self, s: Array) -> Array:
        with np.errstate(all="ignore"):
            return np.asarray(s * self.factor.evaluate([fold_in_order("add", s * s)])[..., None])


@dataclass(frozen=True, eq=False)
class TableSquasher(Squasher):
    table: Array
    """uint16."""
    multiplier: int = 0
    shift: int = 0
    """An integer times `multiplier / 2**shift` has `NORM_BITS`."""

    def _narrowed(self, s: Array) -> tuple[Array, Array]:
        """The leading bits of the elements, and how many were dropped."""
        scaled = (s.astype(INT64) * self.multiplier + (1 << self.shift >> 1)) >> self.shift
        dropped = _excess(np.abs(scaled).max(axis=-1, keepdims=True), 1 << NORM_BITS)
        return scaled >> dropped, dropped


@dataclass(frozen=True, eq=False)
class RootSquasher(TableSquasher):
    """In integers, by the true norm. The table has the squashed length at the start of each step, to interpolate."""

    def __call__(self, s: Array) -> Array:
        x, dropped = self._narrowed(s)
        norm = np.sqrt((x * x).sum(axis=-1, keepdims=True)).astype(INT64)
        index, fine = _entry(norm, dropped)
        low, high = self.table[index].astype(INT64), self.table[index + 1]
        length = low + ((high - low) * (norm & (1 << fine) - 1) >> fine)
        factor = (length << LENGTH_BITS) // np.maximum(norm, 1)
        return _rounded(x * factor, 2 * LENGTH_BITS - CAPSULE_BITS)


@dataclass(frozen=True, eq=False)
class BlendSquasher(TableSquasher):
    """A blend of the L1 and L-infinity norms picks a scale factor, so it takes no square, root or division.

    The table has the squashed length in the middle of each step, over the leading bits of the norm there.
    """

    l1: int = 0
    linf: int = 0
    """The two weights, with `BLEND_BITS`."""

    def __call__(self, s: Array) -> Array:
        if s.dtype == FLOAT32:
            l1, linf = self.float_weights
            norm = fold_in_order("add", np.abs(s)) * l1 + np.abs(s).max(axis=-1) * linf
            return np.asarray(s * self.float_factors(np.fmin(norm, 2.0**31).astype(INT64))[..., None])
        x, dropped = self._narrowed(s)
        norm = np.abs(x).sum(axis=-1, keepdims=True) * self.l1 + np.abs(x).max(axis=-1, keepdims=True) * self.linf
        index, fine = _entry(norm >> BLEND_BITS, dropped)
        return _rounded(x * self.table[index], fine + FACTOR_BITS - CAPSULE_BITS)

    @property
    def float_weights(self) -> Array:
        """They give the norm with `NORM_BITS`."""
        return np.ldexp([self.l1, self.linf], NORM_BITS - BLEND_BITS).astype(FLOAT32)

    def float_factors(self, norms: Array) -> Array:
        index, fine = _entry(norms, 0)
        return np.asarray(np.ldexp(self.table[index].astype(FLOAT32), NORM_BITS - FACTOR_BITS - fine), FLOAT32)


def table_steps(last_octave: int = LAST_OCTAVE) -> tuple[Array, Array]:
    """Each entry's leading bits and octave, with one entry more. Its step starts at the norm `leading << octave`."""
    index = np.arange(STEPS * (last_octave + 2) + 1)
    octave = np.maximum(index // STEPS - 1, 0)
    return index - STEPS * octave, octave


def _entry(norm: Array, dropped: Array | int) -> tuple[Array, Array]:
    """The table's index for `norm << dropped`, and how many bits of `norm` it leaves out."""
    fine = _excess(norm, 2 * STEPS)
    return STEPS * np.minimum(fine + dropped, LAST_OCTAVE) + (norm >> fine), fine


def _excess(x: Array, limit: int) -> Array:
    """The least shift that brings `x` below `limit`."""
    return np.asarray(np.frexp(x // limit)[1], INT64)


def _rounded(x: Array, shift: Array | int) -> Array:
    return np.asarray((x + (1 << shift - 1)) >> shift)


@dataclass(frozen=True, eq=False)
class Squash(RowwiseOp):
    """Of each row of a float32 or an int8 matrix. An int8 result has the zero point 0."""

    mnemonic = "squash"
    squasher: Squasher
    input_zero: int = 0
    multiplier: int = 0
    """With 16 fraction bits, from a squashed capsule to the steps of an int8 result."""

    def result_type(self, *inputs: TensorType) -> TensorType:
        (x,) = inputs
        require(len(x.shape) == 2 and x.shape[1] <= LARGEST_CAPSULE, "a squash takes a matrix with short rows")
        require(x.dtype == (INT8 if self.multiplier else FLOAT32), f"this squash does not take {x.dtype}")
        return x

    def evaluate_rows(self, rows: range, *inputs: Array) -> Array:
        if not self.multiplier:
            return self.squasher(inputs[0])
        capsules = self.squasher(inputs[0].astype(INT64) - self.input_zero)
        return np.clip(_rounded(capsules * self.multiplier, 16), -128, 127).astype(INT8)
