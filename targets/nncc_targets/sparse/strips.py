"""What the sparse inner loops of all targets share."""

from dataclasses import dataclass, replace

from nncc_runtime.ops import Conv
from nncc_runtime.types import DType, round_up

from ..kernel import Kernel
from ..strips import Inner
from ..target import Target

MOST_DENSITY = 0.7
"""With a larger share of non-zero weights, no sparse format is faster or smaller than a dense one."""


def is_sparse(op: Conv) -> bool:
    return op.filters.nonzeros <= MOST_DENSITY * op.filters.weights.size


def is_wanted(family: str, op: Conv, target: Target) -> bool:
    return is_sparse(op) if target.weight_format == "auto" else target.weight_format == family


@dataclass(frozen=True)
class SparseInner(Inner):
    """Takes all groups in one pass, since sparse weights can only be read from their start."""

    @property
    def pass_inputs(self) -> int:
        return self.walk.op.inputs

    @property
    def pass_outputs(self) -> int:
        return self.walk.op.outputs

    @property
    def staged(self) -> DType | None:
        walk = self.walk
        whole_pixels = walk.op.groups == 1 or (walk.along.kernel == 1 and walk.x.layout.strides[2] == 1)
        return None if walk.is_contiguous and whole_pixels else walk.x.dtype

    @property
    def workspace_bytes(self) -> int:
        """Of more scratch, which `compute` finds at `void *workspace`."""
        return 0

    def kernels(self) -> list[Kernel]:
        def with_workspace(kernel: Kernel) -> Kernel:
            start = f"void *const workspace = (uint8_t *)scratch + {kernel.scratch_bytes};\n"
            size = kernel.scratch_bytes + round_up(self.workspace_bytes, 4)
            return replace(kernel, emit=lambda unit: start + kernel.emit(unit), scratch_bytes=size)

        return [with_workspace(kernel) if self.workspace_bytes else kernel for kernel in super().kernels()]
