"""Dense int8 filters for kernels that pass over zero activations."""

from dataclasses import dataclass, replace

from ..ops import Filters
from ..ops.conv import moved_bias
from ..types import INT8, UINT8, Array
from .base import FilterFormat
from .blocked import Blocked


@dataclass(frozen=True)
class Centred(FilterFormat):
    """`blocked`, with biases for inputs that have had `zero_point` taken off, so that a zero adds nothing."""

    blocked: Blocked
    zero_point: int
    unsigned: bool
    """Whether each weight is stored plus 128."""

    def encode(self, filters: Filters) -> dict[str, Array]:
        arrays = self.blocked.encode(replace(filters, bias=moved_bias(filters.bias, filters.weights, self.zero_point)))
        return arrays | {"weights": arrays["weights"].view(UINT8) ^ 128} if self.unsigned else arrays

    def decode(self, arrays: dict[str, Array]) -> Filters:
        if self.unsigned:
            arrays = arrays | {"weights": (arrays["weights"] ^ 128).view(INT8)}
        filters = self.blocked.decode(arrays)
        return replace(filters, bias=moved_bias(filters.bias, filters.weights, -self.zero_point))

    def nbytes(self, filters: Filters) -> int:
        return self.blocked.nbytes(filters)
