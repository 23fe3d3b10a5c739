"""What convolution and pooling share: ONNX's window attributes, and the way between its layout and the IR's."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from nncc_runtime.ops import Axis, Window
from nncc_runtime.types import ceil_div

from ...errors import UnsupportedError
from ...ir import Builder, View


def window_axes(
    sizes: Sequence[int],
    kernel: Sequence[int],
    strides: Sequence[int] | None,
    dilations: Sequence[int] | None,
    pads: Sequence[int] | None,
    auto_pad: str,
) -> list[Axis]:
    rank = len(sizes)
    pads = pads or [0] * 2 * rank
    ones = [1] * rank
    axes = [
        Axis(*facts)
        for facts in zip(sizes, kernel, strides or ones, dilations or ones, pads[:rank], pads[rank:], strict=True)
    ]
    if auto_pad.startswith("SAME"):
        for i, axis in enumerate(axes):
            total = max(0, (ceil_div(axis.size, axis.stride) - 1) * axis.stride + axis.extent - axis.size)
            before = total // 2 if auto_pad == "SAME_UPPER" else total - total // 2
            axes[i] = replace(axis, before=before, after=total - before)
    return axes


@dataclass(frozen=True)
class Plane:
    """ONNX's [batch, channel, *space] as the IR's [batch * rows, columns, channel].

    A map with one long axis runs down the rows, so that it can be computed a piece at a time.
    """

    images: int
    axes: Sequence[Axis]

    @property
    def window(self) -> Window:
        moving = [axis for axis in self.axes if not (axis.size == 1 and axis.is_pointwise)]
        if len(moving) > 2:
            raise UnsupportedError("windows of more than two dimensions are not supported")
        rows, columns, *_ = *moving, Axis(1), Axis(1)
        return Window(rows, columns, self.images)

    def enter(self, builder: Builder, x: View) -> View:
        shape = (self.images * self.window.rows.size, self.window.columns.size, x.shape[1])
        return builder.reshape(x.transpose([0, *range(2, x.rank), 1]), shape)

    def leave(self, builder: Builder, y: View) -> View:
        y = builder.reshape(y, (self.images, *(axis.outputs for axis in self.axes), y.shape[-1]))
        return y.transpose([0, y.rank - 1, *range(1, y.rank - 1)])
