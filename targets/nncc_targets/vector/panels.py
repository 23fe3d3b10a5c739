"""Convolutions whose filters are in the `Panels` format."""

from dataclasses import dataclass
from typing import Any

from nncc_runtime.formats import Panels
from nncc_runtime.ops import Conv
from nncc_runtime.types import FLOAT32, INT8, ceil_div, round_up

from ..csyntax import c_type
from ..strips import Inner


def fits_panels(op: Conv) -> bool:
    return op.filters.weights.dtype in (INT8, FLOAT32)


def parameters_of(op: Conv) -> tuple[str, ...]:
    """In the order in which an epilogue uses them."""
    return tuple(name for name in ("bias", "shift", "multiplier") if getattr(op.filters, name) is not None)


@dataclass(frozen=True)
class PanelInner(Inner):
    """A routine `(result, windows, count, weights)` computes a pass."""

    block: int

    depthwise_pass = 0
    """The most channels in one pass of a depthwise layer."""

    @property
    def pass_inputs(self) -> int:
        op = self.walk.op
        if not op.is_depthwise:
            return super().pass_inputs
        return min(op.outputs, round_up(ceil_div(op.outputs, ceil_div(op.outputs, self.depthwise_pass)), self.block))

    @property
    def pass_outputs(self) -> int:
        return self.pass_inputs if self.walk.op.is_depthwise else super().pass_outputs

    @property
    def slack(self) -> int:
        """Elements after the last staged one that are read, though no result depends on them."""
        return -self.pass_inputs % self.block if self.walk.op.is_depthwise else 0

    def scratch_bytes(self, strip: int) -> int:
        return super().scratch_bytes(strip) + round_up(self.slack * self.walk.x.dtype.itemsize, 4)

    def panels(self, **details: Any) -> Panels:
        op = self.walk.op
        weights = op.filters.weights
        return Panels(weights.shape, weights.dtype, parameters_of(op), self.pass_outputs, self.block, **details)

    @property
    def signature(self) -> tuple[str, ...]:
        x, result = self.staged or self.walk.x.dtype, self.walk.out.dtype
        return f"{c_type(result)} *result", f"const {c_type(x)} *x", "int32_t count", "const void *weights"

    def call(self, routine: str) -> str:
        assert isinstance(self.format, Panels)
        start = f" + pass * {self.format.span_bytes // 4}" * (self.passes > 1)
        return f"{routine}(result, windows, count, weights{start});"
