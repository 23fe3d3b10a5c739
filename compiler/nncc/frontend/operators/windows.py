"""What convolution and pooling share: ONNX's window attributes, and the way between its layout and the IR's."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from nncc_runtime.layout import Layout
from nncc_runtime.ops import Axis, Window
from nncc_runtime.ops.base import require
from nncc_runtime.types import ceil_div

from ...ir import Builder, View
from ..arguments import one_of

_LONGEST = 2**24


def window_axes(
    sizes: Sequence[int],
    kernel: Sequence[int],
    strides: Sequence[int] | None = None,
    dilations: Sequence[int] | None = None,
    pads: Sequence[int] | None = None,
    auto_pad: str = "NOTSET",
) -> list[Axis]:
    """The window along each axis of space, from ONNX's attributes."""
    one_of(auto_pad, ("NOTSET", "", "VALID", "SAME_UPPER", "SAME_LOWER"), "auto_pad")
    rank = len(sizes)
    strides, dilations = strides or [1] * rank, dilations or [1] * rank
    pads = pads if pads and auto_pad in ("NOTSET", "") else [0] * 2 * rank
    fits = 0 < rank == len(kernel) == len(strides) == len(dilations) == len(pads) / 2
    require(fits, f"its kernel, strides, dilations and pads do not all suit an input with {rank} axes of space")
    valid = min(*sizes, *kernel, *strides, *dilations) > 0 and min(pads) >= 0
    require(valid, "its sizes, strides and dilations must be positive, and its pads not negative")
    require(max(*kernel, *strides, *dilations, *pads) <= _LONGEST, f"its window is over {_LONGEST:,} elements long")
    axes = [Axis(*facts) for facts in zip(sizes, kernel, strides, dilations, pads[:rank], pads[rank:])]
    if auto_pad.startswith("SAME"):
        for i, axis in enumerate(axes):
            total = max(0, (ceil_div(axis.size, axis.stride) - 1) * axis.stride + axis.extent - axis.size)
            before = total // 2 if auto_pad == "SAME_UPPER" else total - total // 2
            axes[i] = replace(axis, before=before, after=total - before)
    return axes


def patches(b: Builder, x: View, axes: Sequence[Axis], fill: float) -> View:
    """Every window over the last axes of `x`, as an overlapping view shaped [..., *outputs, *kernel]."""
    require(min(axis.outputs for axis in axes) > 0, "the kernel is larger than the padded input")
    lead = x.rank - len(axes)
    x = b.pad(x, [0] * lead + [axis.before for axis in axes], [0] * lead + [axis.overhang for axis in axes], fill)
    steps = list(zip(axes, x.layout.strides[lead:]))
    layout = Layout(
        (*x.shape[:lead], *(axis.outputs for axis in axes), *(axis.kernel for axis in axes)),
        (*x.layout.strides[:lead], *(a.stride * step for a, step in steps), *(a.dilation * step for a, step in steps)),
        x.layout.offset,
    )
    return View(x.tensor, layout)


def channels_last(x: View) -> View:
    return x.transpose([0, *range(2, x.rank), 1])


def channels_first(x: View) -> View:
    return x.transpose([0, x.rank - 1, *range(1, x.rank - 1)])


@dataclass(frozen=True)
class Plane:
    """ONNX's [batch, channel, *space] as the IR's [batch * rows, columns, channel].

    A map with one long axis runs down the rows, so that it can be computed a piece at a time.
    """

    images: int
    axes: Sequence[Axis]

    @property
    def moving(self) -> list[Axis]:
        return [axis for axis in self.axes if not (axis.size == 1 and axis.is_pointwise)]

    @property
    def exists(self) -> bool:
        """Whether the primitives' two axes of space are enough."""
        return len(self.moving) <= 2 and self.images > 0

    @property
    def window(self) -> Window:
        rows, columns, *_ = *self.moving, Axis(1), Axis(1)
        return Window(rows, columns, self.images)

    def enter(self, builder: Builder, x: View) -> View:
        shape = (self.images * self.window.rows.size, self.window.columns.size, x.shape[1])
        return builder.reshape(channels_last(x), shape)

    def leave(self, builder: Builder, y: View) -> View:
        return channels_first(builder.reshape(y, (self.images, *(axis.outputs for axis in self.axes), y.shape[-1])))
