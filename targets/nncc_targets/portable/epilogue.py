"""How a convolution in C starts its sums and turns them into results, whatever the format of its weights."""

from dataclasses import dataclass

import numpy as np

from nncc_runtime.ops import Conv
from nncc_runtime.types import FLOAT32, INT32, highest, lowest

from ..csyntax import c_number, c_type
from ..strips import Inner
from ..target import Target
from ..unit import Unit


def scalings(op: Conv) -> tuple[bool, ...]:
    """The values of `scaled` that these weights allow."""
    return (False, True) if op.filters.has_int8_steps else (False,)


@dataclass(frozen=True)
class CEpilogue(Inner):
    scaled: bool
    """Whether float weights are stored as int8, beside an array `scale`."""

    @property
    def sum_type(self) -> str:
        return c_type(self.walk.op.filters.bias.dtype)

    def start(self, channel: str) -> str:
        return "0.0f" if self.scaled else f"bias[{channel}]"

    def finish(self, unit: Unit, total: str, channel: str) -> str:
        """C for the result of a sum."""
        op = self.walk.op
        if self.scaled:
            total = f"{total} * scale[{channel}] + bias[{channel}]"
        if op.filters.shift is not None:
            total = f"{_saturating_shift(unit)}({total}, shift[{channel}])"
        if op.filters.multiplier is not None:
            total = f"{_rounding_multiply(unit, self.target)}({total}, multiplier[{channel}]) + {op.zero_point}"
        return f"{_clamp(unit, op)}({total})"

    @property
    def mac_cycles(self) -> float:
        return self.target.costs.integer_mac if self.walk.op.is_integer else 3 * self.target.costs.float_op

    @property
    def finish_cycles(self) -> float:
        op, costs = self.walk.op, self.target.costs
        clamps = 5 * (op.low > -np.inf) + 5 * (op.high < np.inf)
        return (costs.requantize if op.is_integer else clamps + 3 * self.scaled) + costs.store + costs.load


def _rounding_multiply(unit: Unit, target: Target) -> str:
    body = "return (int32_t)(((int64_t)sum * multiplier + 0x80000000) >> 32);"
    if not target.long_multiply:
        body = """
            const uint32_t sum_low = (uint16_t)sum, low = (uint16_t)multiplier, high = (uint32_t)multiplier >> 16;
            const int32_t middle = (sum >> 16) * (int32_t)low + (int32_t)(sum_low * low >> 16);
            const uint32_t carried = sum_low * high + (uint16_t)middle + 0x8000;
            return (sum >> 16) * (int32_t)high + (middle >> 16) + (int32_t)(carried >> 16);
        """
    return unit.routine(
        "requantize", "int32_t sum, int32_t multiplier", body, returns="int32_t", qualifier=unit.macro("INLINE")
    )


def _saturating_shift(unit: Unit) -> str:
    body = """
        const int32_t limit = INT32_MAX >> shift;
        return sum > limit ? INT32_MAX : sum < ~limit ? INT32_MIN : (int32_t)((uint32_t)sum << shift);
    """
    return unit.routine("shift_left", "int32_t sum, int32_t shift", body, returns="int32_t")


def _clamp(unit: Unit, op: Conv) -> str:
    wide, narrow = INT32 if op.is_integer else FLOAT32, op.result_dtype
    low, high = op.limits
    lines = [
        f"x = x {test} {c_number(limit, wide)} ? {c_number(limit, wide)} : x;\n"
        for test, limit, open_end in (("<", low, lowest(wide)), (">", high, highest(wide)))
        if limit != open_end
    ]
    body = "".join(lines) + f"return ({c_type(narrow)})x;"
    return unit.routine("clamp", f"{c_type(wide)} x", body, returns=c_type(narrow), qualifier=unit.macro("INLINE"))
