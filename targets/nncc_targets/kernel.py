"""The contract between the compiler and a target: a site goes in, and the kernels that could serve it come out."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field

from nncc_runtime.formats import FilterFormat
from nncc_runtime.layout import Layout
from nncc_runtime.ops import Op, RowwiseOp
from nncc_runtime.types import DType, TensorType, ceil_div

from .unit import Unit


@dataclass(frozen=True)
class Operand:
    """A tensor as a kernel sees it: a C pointer to its first element, aligned only for its type, and strides."""

    name: str
    dtype: DType
    layout: Layout
    ring: int = 0
    """If not 0, row `r` lies where the layout puts row `r % ring`."""

    @property
    def type(self) -> TensorType:
        return TensorType(self.dtype, self.layout.shape)

    def row(self, index: str) -> str:
        """C for a pointer to the row that the variable `index` names."""
        # With only one row, it still uses the variable, or the C compiler would warn of it.
        slot = f"(int32_t)((uint32_t){index} % {self.ring})" if self.ring else index
        return f"({self.name} + {slot} * {self.layout.strides[0]})"


@dataclass(frozen=True)
class Site:
    """One use of an operation. Inputs are named `in0`, `in1`, ... and outputs `out0`, ...

    An input may have any strides. An output has those of a dense tensor, or of a box inside a larger dense tensor.
    What one call writes lies apart from what it reads, except that an `Elementwise` result may lie exactly on an input.
    """

    op: Op
    inputs: tuple[Operand, ...]
    outputs: tuple[Operand, ...]
    band: int = 0
    """As `Layer.band`. Only a site with a band has line buffers."""

    @staticmethod
    def of(
        op: Op, inputs: list[tuple[DType, Layout, int]], outputs: list[tuple[DType, Layout, int]], band: int = 0
    ) -> "Site":
        """From each operand's type, layout and ring."""

        def named(stem: str, operands: list[tuple[DType, Layout, int]]) -> tuple[Operand, ...]:
            return tuple(
                Operand(f"{stem}{i}", dtype, Layout(layout.shape, layout.strides), ring)
                for i, (dtype, layout, ring) in enumerate(operands)
            )

        return Site(op, named("in", inputs), named("out", outputs), band)

    @property
    def output(self) -> Operand:
        (only,) = self.outputs
        return only

    @property
    def rows(self) -> int:
        assert isinstance(self.op, RowwiseOp)
        return (self.inputs[0] if self.op.accumulates else self.output).layout.shape[0]

    @property
    def calls(self) -> int:
        return ceil_div(self.rows, self.band) if self.band else 1


@dataclass(frozen=True)
class Kernel:
    """One way to compute a site, and what it costs. Making one is cheap: C is written only for those chosen."""

    name: str
    emit: Callable[[Unit], str]
    """Gives C statements. They see the operands, `scratch` (a `void *`, aligned to 4 bytes and to every operand's
    type), the arrays of `format` by their names, and for a row-wise operation the rows `first` to `last`, exclusive."""
    cycles: int
    """An estimate, for all calls together."""
    code_bytes: int
    """An estimate of its code and tables, which errs high; without `shared_code`."""
    stack_bytes: int
    """An upper bound, with everything that it calls."""
    scratch_bytes: int = 0
    format: FilterFormat | None = None
    weight_bytes: int = 0
    shared_code: Mapping[str, int] = field(default_factory=dict)
    """Sizes of the routines that a program holds once, however many kernels name them by the same key."""
    may_fail: bool = False
    """Whether its statements may `return` an error status."""
    runs_on: str = "cpu"
    """Or an engine of the accelerator."""

    @property
    def flash_bytes(self) -> int:
        """As if it shared nothing."""
        return self.code_bytes + self.weight_bytes + sum(self.shared_code.values())


def shared_code_of(kernels: Iterable[Kernel]) -> dict[str, int]:
    """The routines that any of them names, each once."""
    return {key: size for kernel in kernels for key, size in kernel.shared_code.items()}
