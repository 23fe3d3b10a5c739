"""The loop nest of every convolution, on every target.

The output is computed a strip of neighbouring pixels at a time. The input under a strip is first staged in scratch,
padding included, as [column][kernel row][channel]. There each pixel's window is one run of memory, a constant step
from the last, so a target's inner loops know nothing of padding, dilation, groups, batches or line buffers.
"""

import math
import operator
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import pairwise
from typing import Literal, TypeVar

from nncc_runtime.formats import FilterFormat
from nncc_runtime.layout import Layout
from nncc_runtime.ops import Axis, Conv, Window
from nncc_runtime.types import DType, ceil_div, round_up

from .csyntax import c_number, c_type
from .kernel import Kernel, Operand, Site
from .target import Target
from .templating import render
from .unit import Unit

STRIP_BYTES = (0, 768, 4096)
"""The sizes of scratch that are offered. Beyond the last, a longer strip saves next to nothing."""
NONZERO_AFTER_RELU = 0.55
FEWEST_HIDDEN_CHANNELS = 5
"""An input with fewer is taken to be an image, which has a zero point of -128 but few zeros."""


@dataclass(frozen=True)
class Walk:
    """How a site's output pixels are strung into lines, which are then cut into strips."""

    site: Site
    tile: tuple[int, int] = (1, 1)
    """Rows and columns of the output that count as one pixel, whose window covers all of theirs."""

    @cached_property
    def op(self) -> Conv:
        assert isinstance(self.site.op, Conv)
        return self.site.op

    @property
    def x(self) -> Operand:
        return self.site.inputs[0]

    @property
    def nonzero_share(self) -> float:
        """A guess at how much of the input is not zero."""
        return NONZERO_AFTER_RELU if self.op.pad_value == -128 and self.op.inputs >= FEWEST_HIDDEN_CHANNELS else 1

    @cached_property
    def window(self) -> Window:
        def tiled(axis: Axis, size: int) -> Axis:
            after = axis.after + -axis.outputs % size * axis.stride
            return replace(axis, kernel=axis.kernel + (size - 1) * axis.stride, stride=axis.stride * size, after=after)

        window = self.op.window
        return replace(window, rows=tiled(window.rows, self.tile[0]), columns=tiled(window.columns, self.tile[1]))

    @cached_property
    def out(self) -> Operand:
        out, sizes = self.site.output, (*self.tile, 1)
        layout = Layout(
            tuple(map(ceil_div, out.layout.shape, sizes)), tuple(map(operator.mul, out.layout.strides, sizes))
        )
        return replace(out, layout=layout, ring=out.ring // self.tile[0])

    @property
    def band(self) -> int:
        return self.site.band // self.tile[0]

    @property
    def tiles_fit(self) -> bool:
        """Whether every call is of whole tiles, with nothing between their windows' taps."""
        window, rows = self.op.window, self.tile[0]
        plain = all(size == 1 or axis.dilation == 1 for axis, size in zip((window.rows, window.columns), self.tile))
        return (
            plain and (rows == 1 or window.images == 1) and self.site.band % rows == self.site.output.ring % rows == 0
        )

    @property
    def rows_in_tile(self) -> str:
        """C for how many rows of the current line's tiles lie inside the output."""
        whole, rest = divmod(self.site.output.layout.shape[0], self.tile[0])
        return f"(y < {whole} ? {self.tile[0]} : {rest})" if rest else str(self.tile[0])

    @cached_property
    def mode(self) -> Literal["row", "flat", "column"]:
        """A line is one row; or a pointwise layer's rows end to end; or a map that is one pixel wide, downwards."""
        window, band = self.window, self.band

        def seamless(operand: Operand) -> bool:
            (rows, columns, _), (row, pixel, _) = operand.layout.shape, operand.layout.strides
            return 1 in (rows, columns) or row == columns * pixel

        if self.tile != (1, 1):
            return "row"
        if window.is_pointwise and seamless(self.x) and seamless(self.out):
            return "flat"
        narrow = window.columns.size == 1 and window.columns.is_pointwise and window.images == 1
        return "column" if narrow and not self.x.ring and self.out.ring % (band or 1) == 0 else "row"

    @cached_property
    def along(self) -> Axis:
        window = self.window
        return {"row": window.columns, "column": window.rows, "flat": Axis(1)}[self.mode]

    @cached_property
    def across(self) -> Axis:
        return self.window.rows if self.mode == "row" else Axis(1)

    def pixel_step(self, operand: Operand) -> int:
        """In elements, between neighbours on a line."""
        down = self.mode == "column" or (self.mode == "flat" and operand.layout.shape[1] == 1)
        return operand.layout.strides[0 if down else 1]

    @cached_property
    def skip(self) -> int:
        """Input pixels from one staged column to the next."""
        return self.along.dilation if self.along.kernel > 1 else self.along.stride

    @cached_property
    def phases(self) -> int:
        """A dilated line is this many interleaved lines, each of which is not dilated."""
        return self.skip // math.gcd(self.skip, self.along.stride)

    @cached_property
    def stride(self) -> int:
        """Staged columns from one pixel's window to the next."""
        return self.along.stride * self.phases // self.skip

    @property
    def column_step(self) -> int:
        return self.pixel_step(self.x) * self.skip

    @property
    def result_step(self) -> int:
        return self.pixel_step(self.out) * self.phases

    def columns(self, pixels: int) -> int:
        return (pixels - 1) * self.stride + self.along.kernel

    @cached_property
    def is_contiguous(self) -> bool:
        """Whether each window is already one run of memory, so that it can be read with no staging."""
        channels = self.op.inputs // self.op.groups
        plain = not self.window.is_padded and self.across.kernel == 1
        packed = self.along.kernel == 1 or self.column_step == channels
        return plain and packed and (channels == 1 or self.x.layout.strides[2] == 1)

    @cached_property
    def lines(self) -> Counter[int]:
        """How many lines there are of each length, with phases counted apart."""
        rows, width = self.out.layout.shape[:2]
        if self.mode == "row":
            runs = Counter({width: rows})
        else:
            periods = [self.band, self.x.ring, self.out.ring]
            cuts = sorted({0, rows}.union(*(range(0, rows, period) for period in periods if period)))
            runs = Counter((stop - start) * width for start, stop in pairwise(cuts))
        lines: Counter[int] = Counter()
        for length, count in runs.items():
            for phase in range(min(self.phases, length)):
                lines[ceil_div(length - phase, self.phases)] += count
        return lines


@dataclass(frozen=True)
class Inner:
    """A target's inner loops for one walk. They take one pass's channels of one strip."""

    walk: Walk
    target: Target
    granule: int
    """A strip is a whole number of this many pixels. A line's last strip may go back over pixels to be so."""

    name = ""

    @property
    def pixels(self) -> int:
        """Strips run fastest at a multiple of this many pixels."""
        return self.granule

    @property
    def pass_inputs(self) -> int:
        return self.walk.op.inputs // self.walk.op.groups

    @property
    def pass_outputs(self) -> int:
        """Channels computed in one pass over a line. The last pass may go back over channels to have as many."""
        return self.walk.op.outputs // self.walk.op.groups

    @property
    def staged(self) -> DType | None:
        """The type of the staged elements; None to read the input where it lies."""
        return self.walk.x.dtype

    @property
    def column_elements(self) -> int:
        return self.walk.across.kernel * self.pass_inputs

    @property
    def window_step(self) -> int:
        """Elements from one pixel's window to the next, as `compute` finds them."""
        return self.walk.stride * (self.column_elements if self.staged else self.walk.column_step)

    @property
    def format(self) -> FilterFormat:
        raise NotImplementedError

    def stage(self, unit: Unit) -> str:
        """C that copies `inside` pixels, starting at `from`, to kernel row `ky` of the columns starting at `to`."""
        return render("portable", "stage", inner=self, walk=self.walk, unit=unit)

    def stage_cycles(self, columns: int) -> float:
        costs = self.target.costs
        each = costs.load + costs.store + costs.loop / min(4, self.pass_inputs)
        return columns * (self.pass_inputs * each + costs.loop)

    def compute(self, unit: Unit) -> str:
        """C that computes `count` pixels at `result`, from `windows`, with the filters from `channel` on."""
        raise NotImplementedError

    def compute_cycles(self, pixels: int) -> float:
        raise NotImplementedError

    def code_bytes(self) -> int:
        """Of `stage` and `compute`, without `shared_code`."""
        raise NotImplementedError

    def shared_code(self) -> dict[str, int]:
        return {}

    def stack_bytes(self) -> int:
        return self.target.frame_bytes

    @property
    def passes(self) -> int:
        return ceil_div(self.walk.op.outputs, self.pass_outputs)

    def scratch_bytes(self, strip: int) -> int:
        return round_up(self.walk.columns(strip) * self.column_elements * self.staged.itemsize, 4) if self.staged else 0

    def strips(self) -> list[int]:
        """The lengths of strip worth offering."""
        longest = round_up(max(self.walk.lines), self.pixels)
        if not self.staged:
            return [longest]
        each = self.window_step * self.staged.itemsize
        fitting = (1 + (room - self.scratch_bytes(1)) // each for room in STRIP_BYTES)
        # Strips of even length leave no short one at the end of a line.
        counts = {ceil_div(longest, max(self.pixels, n - n % self.pixels)) for n in fitting}
        return sorted({min(round_up(ceil_div(longest, n), self.pixels), self._longest_strip) for n in counts})

    @property
    def _longest_strip(self) -> int:
        return round_up(max(self.walk.lines), self.granule)

    def cycles(self, strip: int) -> int:
        walk, costs = self.walk, self.target.costs
        padded = walk.window.is_padded

        def one(pixels: int) -> float:
            row = self.stage_cycles(walk.columns(pixels)) + 3 * costs.loop if self.staged else 0
            return self.compute_cycles(pixels) + (5 + 5 * padded) * costs.loop + walk.across.kernel * row

        total = 0.0
        for length, count in walk.lines.items():
            whole, rest = divmod(length, strip)
            tails = [rest - rest % self.granule, self.granule if rest % self.granule else 0]
            total += count * (whole * one(strip) + sum(one(pixels) for pixels in tails if pixels))
            total += count * (walk.along.before + walk.along.overhang) * self.scratch_bytes(1) / walk.along.kernel / 2
        return int(total * self.passes + walk.site.calls * (costs.call + self.routine_bytes * costs.cold_code_byte))

    @cached_property
    def routine_bytes(self) -> int:
        return self.code_bytes() + sum(self.shared_code().values())

    def kernels(self) -> list[Kernel]:
        walk = self.walk
        if min(walk.lines) < self.granule or not walk.tiles_fit:
            return []
        nest = 96 + 64 * bool(self.staged) + 128 * walk.window.is_padded + 48 * bool(walk.x.ring or walk.out.ring)
        weight_bytes = self.format.nbytes(walk.op.filters)

        def kernel(strip: int) -> Kernel:
            return Kernel(
                self.name,
                lambda unit: self._emit(unit, strip),
                self.cycles(strip),
                nest + self.code_bytes(),
                self.target.frame_bytes + self.stack_bytes(),
                self.scratch_bytes(strip),
                self.format,
                weight_bytes,
                self.shared_code(),
            )

        return [kernel(strip) for strip in self.strips()]

    def pad(self, unit: Unit, to: str, elements: str) -> str:
        """C that sets whole staged columns to the padding's value."""
        assert self.staged
        value = c_number(self.walk.op.pad_value, self.staged)
        body = f"for (int32_t i = 0; i < count; i++) {{\nto[i] = {value};\n}}"
        routine = unit.routine("pad", f"{c_type(self.staged)} *to, int32_t count", body)
        return f"{routine}({to}, {elements});"

    def _emit(self, unit: Unit, strip: int) -> str:
        return render("portable", "strips", inner=self, walk=self.walk, strip=strip, unit=unit)


InnerT = TypeVar("InnerT", bound=Inner)


def fastest(inners: Iterable[InnerT]) -> InnerT:
    """Each is judged at its longest strip."""
    return min(inners, key=lambda inner: inner.cycles(inner.strips()[-1]))
