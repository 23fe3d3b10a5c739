"""Resizing, one axis after another. Which inputs each output mixes, and by how much, is worked out here."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from nncc_runtime.expr import apply, where
from nncc_runtime.ops.base import require
from nncc_runtime.types import FLOAT32, FLOAT64, Array, DType, TensorType

from ...ir import Builder, View
from ...ir.builder import check_tensor_size
from ..arguments import axes_of, integers, known, one_of
from ..context import Context
from ..registry import operator
from .indexing import take

_TIE = 1e-6
"""How near to a half counts as one."""
_ROUNDINGS: dict[str, Callable[[Array], Array]] = {
    "round_prefer_floor": lambda x: np.ceil(x - 0.5 - _TIE),
    "round_prefer_ceil": lambda x: np.floor(x + 0.5 + _TIE),
    "floor": np.floor,
    "ceil": np.ceil,
}


@dataclass(frozen=True)
class _Stretch:
    """How one axis is resized."""

    axis: int
    size: int
    resized: int
    scale: float
    crop: Sequence[float]

    def sources(self, transformation: str, dtype: DType) -> Array:
        """Where in the input each output lies."""
        i = np.arange(self.resized, dtype=dtype)
        centred = (i + 0.5) / self.scale - 0.5
        spread = i * (self.size - 1) / max(self.resized - 1, 1)
        start, end = self.crop
        choices = {
            "half_pixel": centred,
            "half_pixel_symmetric": centred + (self.size - self.resized / self.scale) / 2,
            "pytorch_half_pixel": centred * (self.resized > 1),
            "align_corners": spread,
            "asymmetric": i / self.scale,
            "tf_half_pixel_for_nn": i if self.scale == 1 else (i + 0.5) / self.scale,
            "tf_crop_and_resize": start * (self.size - 1)
            + (end - start) * (spread if self.resized > 1 else i + (self.size - 1) / 2),
        }
        one_of(transformation, choices, "coordinate transformation")
        return np.asarray(choices[transformation], FLOAT64)


def cubic_weight(distance: Array, a: float) -> Array:
    near = ((a + 2) * distance - (a + 3)) * distance**2 + 1
    return np.asarray(np.where(distance <= 1, near, a * (distance - 1) * (distance - 2) ** 2 * (distance < 2)))


@operator("Resize")
def resize(
    b: Context,
    x: View,
    roi: View | None = None,
    scales: View | None = None,
    sizes: View | None = None,
    *,
    mode: str = "nearest",
    axes: Sequence[int] | None = None,
    keep_aspect_ratio_policy: str = "stretch",
    **sampling: Any,
) -> View:
    """Scales, sizes and the region must be constant."""
    if b.opset < 11:
        assert roi
        return upsample(b, x, roi, mode=mode)
    chosen = axes_of(axes or range(x.rank), x.rank)
    old = np.array([x.shape[axis] for axis in chosen])
    if sizes and sizes.layout.size:
        one_of(keep_aspect_ratio_policy, ("stretch", "not_larger", "not_smaller"), "aspect ratio policy")
        new = np.array(integers(sizes, "sizes"))
        require(new.shape == old.shape, f"it needs {len(old)} sizes")
        factors = new / old
        if keep_aspect_ratio_policy != "stretch":
            factors[:] = factors.min() if keep_aspect_ratio_policy == "not_larger" else factors.max()
            new = np.floor(factors * old + 0.5)
    else:
        factors, new = _scaled(old, scales or [])
    crops = [[0.0, 1.0]] * len(chosen)
    if roi and roi.layout.size and sampling.get("coordinate_transformation_mode") == "tf_crop_and_resize":
        crops = known(roi, "region").reshape(2, len(chosen)).T.tolist()
    stretches = map(_Stretch, chosen, old.tolist(), map(int, new), factors.tolist(), crops)
    return _resample(b, x, list(stretches), mode, **sampling)


@operator("Upsample")
def upsample(b: Context, x: View, scales: View | Sequence[float], *, mode: str = "nearest") -> View:
    """Scales must be constant."""
    factors, new = _scaled(np.array(x.shape), scales)
    for axis, (factor, size) in enumerate(zip(factors.tolist(), new)):
        stretch = _Stretch(axis, x.shape[axis], int(size), factor, (0, 1))
        rounding = "floor" if factor >= 1 else "ceil"
        x = _resample(b, x, [stretch], mode, coordinate_transformation_mode="asymmetric", nearest_mode=rounding)
    return x


def _scaled(old: Array, scales: View | Sequence[float]) -> tuple[Array, Array]:
    """The scales, and the sizes that they give. Those are rounded as runtimes do, from a float32 product."""
    factors = known(scales, "scales").astype(FLOAT32)
    require(factors.shape == old.shape and bool((factors > 0).all()), f"it needs {len(old)} positive scales, or sizes")
    return factors.astype(FLOAT64), np.floor(factors * old.astype(FLOAT32))


def _resample(
    b: Builder,
    x: View,
    stretches: Sequence[_Stretch],
    mode: str,
    *,
    coordinate_transformation_mode: str = "half_pixel",
    nearest_mode: str = "round_prefer_floor",
    cubic_coeff_a: float = -0.75,
    antialias: int = 0,
    exclude_outside: int = 0,
    extrapolation_value: float = 0.0,
) -> View:
    one_of(mode, ("nearest", "linear", "cubic"), "mode")
    one_of(nearest_mode, _ROUNDINGS, "nearest mode")
    shape = list(x.shape)
    for stretch in stretches:
        require(min(stretch.size, stretch.resized) > 0, "its sizes must be positive")
        shape[stretch.axis] = stretch.resized
    check_tensor_size(TensorType(FLOAT64, tuple(shape)))
    # Runtimes pick the nearest input in float32, where 6 / 1.2 is 5. Wider arithmetic would give a little less.
    precision = FLOAT32 if mode == "nearest" else FLOAT64
    moves = [(stretch, stretch.sources(coordinate_transformation_mode, precision)) for stretch in stretches]
    moves = [(s, sources) for s, sources in moves if not np.array_equal(sources, np.arange(s.size))]

    if mode == "nearest":
        picks = {s.axis: np.clip(_ROUNDINGS[nearest_mode](sources), 0, s.size - 1).astype(int) for s, sources in moves}
        y = _pick(b, x, picks)
    else:
        y = x if x.dtype.kind == "f" else b.cast(x, FLOAT32 if x.dtype.itemsize < 4 else FLOAT64)
        for stretch, sources in sorted(moves, key=lambda move: move[0].scale):
            squeeze = min(stretch.scale, 1) if antialias else 1
            reach = math.ceil((1 if mode == "linear" else 2) / squeeze)
            check_tensor_size(TensorType(FLOAT64, (stretch.resized, 2 * reach)))
            taps = np.floor(sources).astype(int)[:, None] + np.arange(1 - reach, reach + 1)
            distances = np.abs(taps - sources[:, None]) * squeeze
            weights = np.maximum(1 - distances, 0) if mode == "linear" else cubic_weight(distances, cubic_coeff_a)
            if exclude_outside:
                weights *= (taps >= 0) & (taps < stretch.size)
            y = _mix(b, y, stretch.axis, taps, weights / weights.sum(axis=1, keepdims=True))
        y = y if y.dtype == x.dtype else b.map(lambda y: apply("round", y).cast(x.dtype), y)

    if coordinate_transformation_mode == "tf_crop_and_resize":
        for stretch, sources in moves:
            outside = _along(b, (sources < 0) | (sources > stretch.size - 1), stretch.axis, x.rank)
            y = b.map(lambda y, outside: where(outside, extrapolation_value, y), y, outside)
    return y


def _pick(b: Builder, x: View, picks: dict[int, Array]) -> View:
    """Where inputs are simply repeated, that is a view, and one copy serves all such axes."""
    shape = [len(picks[axis]) if axis in picks else size for axis, size in enumerate(x.shape)]
    order = sorted(range(x.rank), key=lambda axis: -abs(x.layout.strides[axis]))
    y = x.transpose(order)
    for place, axis in reversed(list(enumerate(order))):
        if (table := picks.get(axis)) is not None:
            repeats = np.count_nonzero(table == table[0])
            y = take(b, y, b.constant(table.reshape(-1, repeats) if len(table) % repeats == 0 else table), axis=place)
    return b.reshape(y, [shape[axis] for axis in order]).transpose(np.argsort(order).tolist())


def _mix(b: Builder, x: View, axis: int, taps: Array, weights: Array) -> View:
    """Each output along `axis` as the weighted sum of a row of `taps`, which are moved inside the input."""
    size, (count, width) = x.shape[axis], taps.shape
    front, back = x.shape[:axis], x.shape[axis + 1 :]
    near = taps - np.arange(count)[:, None] * size // count
    low, span = int(near.min()), int(np.ptp(near)) + 1
    if count % size == 0 and span <= width + 1:
        # The outputs that grow from one input share a window, which slides over the input with its edges repeated.
        spread = np.zeros((count, span))
        np.put_along_axis(spread, near - low, weights, 1)
        weights = spread.reshape(size, -1, span)
        x = take(b, x, b.constant(np.clip(np.arange(size + span - 1) + low, 0, size - 1)), axis=axis)
        taps = np.arange(size)[:, None, None] + np.arange(span)
    else:
        taps, weights = np.clip(taps, 0, size - 1)[:, None], weights[:, None]
    values = take(b, x, b.constant(taps), axis=axis)
    factors = _along(b, weights.astype(x.dtype), axis + 2, values.rank)
    y = b.reduce("add", lambda value, weight: value * weight, [values, factors], [axis + 2])
    return b.reshape(y, (*front, count, *back))


def _along(b: Builder, values: Array, axis: int, rank: int) -> View:
    return b.constant(values.reshape(*values.shape, *[1] * (rank - 1 - axis)))
