"""Loop nests over operands of one shape."""

from collections.abc import Sequence
from dataclasses import dataclass

from nncc_runtime.layout import Layout, coalesce

from ..csyntax import linear
from ..kernel import Operand


@dataclass(frozen=True)
class Nest:
    """Loops over some axes of several layouts, merged where all of them allow it."""

    counters: tuple[tuple[str, int], ...]
    """Each loop's variable and trip count, outermost first."""
    indices: tuple[str, ...]
    """For each layout, C for the current element's position."""

    @staticmethod
    def over(layouts: Sequence[Layout], axes: slice, stem: str) -> "Nest":
        merged = coalesce(*(Layout(x.shape[axes], x.strides[axes]) for x in layouts))
        names = [f"{stem}{axis}" for axis in range(len(merged[0].shape))]
        counters = tuple((name, size) for name, size in zip(names, merged[0].shape) if size != 1)
        return Nest(counters, tuple(linear(*zip(names, x.strides)) for x in merged))

    def around(self, body: str) -> str:
        heads = [f"for (int32_t {name} = 0; {name} < {size}; {name}++) {{\n" for name, size in self.counters]
        return "".join(heads) + body + "\n}" * len(heads)


def each_row(body: str) -> str:
    return f"for (int32_t y = first; y < last; y++) {{\n{body}\n}}"


def element(operand: Operand, *indices: str) -> str:
    """C for an element of row `y`."""
    return f"{operand.row('y')}[{' + '.join(index for index in indices if index != '0') or 0}]"
