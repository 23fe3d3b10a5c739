"""What a verification finds."""

import math
from dataclasses import asdict, dataclass
from typing import Any

import numpy as np

from nncc_runtime.types import FLOAT16, Array

_SHARE = 1e-3
_HALF_SHARE = 1e-2
_FLOAT_NOISE = 1e-6


@dataclass(frozen=True)
class Difference:
    """How far some values lie from the expected ones. Integers are counted in steps."""

    largest_error: float
    allowed_error: float
    """Infinite where drift cannot be told from a fault: after a loop that quantises."""
    snr_db: float
    cosine: float

    @property
    def passed(self) -> bool:
        return self.largest_error <= self.allowed_error


class Tally:
    """Sums up a difference over samples, or over the bands of a layer."""

    def __init__(self, steps: int = 0) -> None:
        """8-bit and 16-bit integers may be `steps` apart, wider ones not at all, and floats by rounding."""
        self._steps = steps
        self._error = self._allowed = self._noise = self._signal = self._power = self._product = 0.0

    def add(self, got: Array, expected: Array) -> "Tally":
        if got.shape != expected.shape:
            self._error = self._noise = math.inf
            return self
        with np.errstate(all="ignore"):
            x, y = got.astype(np.float64).reshape(-1), expected.astype(np.float64).reshape(-1)
            same = (got == expected).reshape(-1) | (np.isnan(x) & np.isnan(y))
            errors = np.where(same, 0, np.nan_to_num(np.abs(x - y), nan=np.inf, posinf=np.inf))
            x, y = (np.where(np.isfinite(values), values, 0) for values in (x, y))
            if expected.dtype.kind == "f":
                share = _HALF_SHARE if expected.dtype == FLOAT16 else _SHARE
                self._allowed = max(self._allowed, share * float(np.abs(y).max(initial=0)) + _FLOAT_NOISE)
            else:
                errors = np.maximum(errors, ~same)  # A float64 cannot tell all int64s apart.
                self._allowed = self._steps if expected.dtype.kind in "iu" and expected.itemsize <= 2 else 0
            self._error = max(self._error, float(errors.max(initial=0)))
            self._noise += float(errors @ errors)
            self._signal += float(y @ y)
            self._power += float(x @ x)
            self._product += float(x @ y)
        return self

    @property
    def difference(self) -> Difference:
        if not self._noise:
            return Difference(self._error, self._allowed, math.inf, 1.0)
        ratio, norms = self._signal / self._noise, math.sqrt(self._signal * self._power)
        snr = 10 * math.log10(ratio) if ratio > 0 else -math.inf
        return Difference(self._error, self._allowed, snr, self._product / norms if norms else 0.0)


def worst(differences: list[Difference]) -> Difference | None:
    return min(differences, key=lambda difference: (difference.passed, difference.snr_db), default=None)


@dataclass(frozen=True)
class LayerCheck:
    """One layer, with the same inputs on both sides of each comparison."""

    name: str
    onnx_nodes: tuple[str, ...]
    onnx: Difference | None
    """Against the ONNX model. None if its result is no value of that model."""
    c: Difference | None
    """The C against the reference. None if the C was not run."""


@dataclass(frozen=True)
class Accuracy:
    """Top-1, as a share of the labelled samples."""

    samples: int
    before: float
    """Of the ONNX file as it was given."""
    after: float
    """Of the compiled model."""


@dataclass(frozen=True)
class Verification:
    on: str
    samples: int
    layers: tuple[LayerCheck, ...]
    outputs: dict[str, Difference]
    """End to end, against the ONNX file as it was given. Not judged: correct integer layers drift apart."""
    accuracy: Accuracy | None
    mismatch: str | None
    """A sentence that names the first thing that differs."""

    @property
    def passed(self) -> bool:
        return self.mismatch is None

    def as_json(self) -> dict[str, Any]:
        """JSON has no infinity, so that becomes None."""

        def finite(fields: list[tuple[str, Any]]) -> dict[str, Any]:
            return {key: None if isinstance(x, float) and not math.isfinite(x) else x for key, x in fields}

        return {"passed": self.passed, **asdict(self, dict_factory=finite)}
