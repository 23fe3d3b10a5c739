"""What the scalar cores' convolutions share: assembly sums the products of a tile, and C finishes them.

A tile of one pixel passes over zero activations, which are about half of what a ReLU gives. Each input is tested once
for a wide block of filters. With no zero at all that is three instructions a product, where a square tile takes two
and a half.
"""

from dataclasses import dataclass
from functools import cached_property

from nncc_runtime.formats import Blocked, Centred
from nncc_runtime.types import DType

from ..portable.epilogue import CEpilogue
from ..templating import render
from ..unit import Unit


@dataclass(frozen=True)
class ScalarTile(CEpilogue):
    """`granule` pixels by `block` filters."""

    block: int
    unroll: int

    name = "scalar"
    unsigned = False

    @property
    def staged(self) -> DType | None:
        return None if self.walk.is_contiguous else self.walk.x.dtype

    @property
    def taps(self) -> int:
        return int(self.walk.op.filters.weights[0].size)

    @property
    def zero(self) -> int:
        """What is taken off each input."""
        return self.walk.op.pad_value if self.granule == 1 else 0

    @property
    def widths(self) -> list[int]:
        """Of the whole blocks, then of the last if it is narrower."""
        return [width for width in (self.block, self.pass_outputs % self.block) if width]

    @cached_property
    def format(self) -> Centred:
        op = self.walk.op
        return Centred(Blocked(op.filters.weights.shape, op.groups, self.block), self.zero, self.unsigned)

    def products(self, unit: Unit, width: int) -> str:
        """The name of a routine `(sums, x, weights)` that gives a tile's sums of products, by filter, then pixel."""
        raise NotImplementedError

    def tap_cycles(self, width: int) -> tuple[float, float]:
        """What a tap costs in any case, and what more if it is not passed over."""
        raise NotImplementedError

    def tap_bytes(self, width: int) -> int:
        raise NotImplementedError

    def compute(self, unit: Unit) -> str:
        routines = [self.products(unit, width) for width in self.widths]
        return render("scalar", "blocks", tile=self, unit=unit, routines=routines)

    def compute_cycles(self, pixels: int) -> float:
        costs, nonzero = self.target.costs, self.walk.nonzero_share if self.zero else 1

        def tile(width: int) -> float:
            always, otherwise = self.tap_cycles(width)
            finish = self.granule * (self.finish_cycles + 3) + costs.loop + 3
            return self.taps * (always + nonzero * otherwise) + width * finish + 40

        whole, rest = divmod(self.pass_outputs, self.block)
        return pixels / self.granule * (whole * tile(self.block) + (tile(rest) if rest else 0))

    def code_bytes(self) -> int:
        return 160 + 64 * self.granule + 96 * bool(self.staged)

    def shared_code(self) -> dict[str, int]:
        steps = min(self.taps, self.unroll + self.taps % self.unroll)
        window_step = self.window_step if self.granule > 1 else 0
        key = f"{self.name} {self.taps} {self.unroll} {self.zero} {self.granule} {window_step}"
        return {f"{key} {n}": 80 + 6 * n * self.granule + steps * self.tap_bytes(n) for n in self.widths}

    def stack_bytes(self) -> int:
        return 64 + 4 * self.block * self.granule
