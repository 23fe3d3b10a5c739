"""Loop nests over operands of one shape."""

from collections.abc import Sequence
from dataclasses import dataclass

from nncc_runtime.layout import Layout, coalesce
from nncc_runtime.types import Shape

from ..csyntax import linear
from ..kernel import Operand


@dataclass(frozen=True)
class Nest:
    """Loops over some axes of several layouts, merged where all of them allow it."""

    counters: tuple[tuple[str, int], ...]
    """Each loop's variable and trip count, outermost first."""
    strides: tuple[Shape, ...]
    """For each layout, its step in each loop."""

    @staticmethod
    def over(layouts: Sequence[Layout], axes: slice, stem: str) -> "Nest":
        merged = coalesce(*(Layout(x.shape[axes], x.strides[axes]) for x in layouts))
        counters = tuple((f"{stem}{axis}", size) for axis, size in enumerate(merged[0].shape) if size != 1)
        return Nest(counters, tuple(x.strides[: len(counters)] for x in merged))

    @property
    def indices(self) -> tuple[str, ...]:
        """For each layout, C for the current element's position."""
        return tuple(linear(*zip((name for name, _ in self.counters), steps)) for steps in self.strides)

    def offsets(self, moves: Sequence[int]) -> Shape:
        """For each layout, how far it is to the element that lies so many trips ahead in the innermost loops."""
        return tuple(sum(move * step for move, step in zip(moves[::-1], steps[::-1])) for steps in self.strides)

    def split(self) -> tuple["Nest", int, Shape]:
        """The outer loops; the trip count of the innermost; and each layout's step in it."""
        outer = Nest(self.counters[:-1], tuple(steps[:-1] for steps in self.strides))
        return outer, self.counters[-1][1] if self.counters else 1, self.offsets([1])

    def around(self, body: str, tile: Sequence[int] = ()) -> str:
        """The innermost loops step by `tile`. A tile that would reach past the end moves back over the one before."""
        for (name, size), step in zip(self.counters[::-1], [*tile[::-1], *[1] * len(self.counters)]):
            counter = f"{name}_next" if size % step else name
            if size % step:
                body = f"const int32_t {name} = {counter} < {size - step} ? {counter} : {size - step};\n{body}"
            advance = f"{counter}++" if step == 1 else f"{counter} += {step}"
            body = f"for (int32_t {counter} = 0; {counter} < {size}; {advance}) {{\n{body}\n}}"
        return body


def each_row(body: str) -> str:
    return f"for (int32_t y = first; y < last; y++) {{\n{body}\n}}"


def element(operand: Operand, *indices: str) -> str:
    """C for an element of row `y`."""
    return f"{operand.row('y')}[{' + '.join(index for index in indices if index != '0') or 0}]"
