"""3x3 filters as Winograd's convolution multiplies by them, scaled to whole numbers."""

from dataclasses import dataclass

import numpy as np

from ..ops import Filters
from ..ops.conv import moved_bias
from ..types import INT8, INT16, Array, round_up
from .base import FilterFormat
from .streamed import Streamed

BLOCK = 4
TRANSFORMS: dict[tuple[int, int], Array] = {
    (2, 1): np.array([[-2, 0, 0], [1, 1, 1], [1, -1, 1], [0, 0, 2]]),
    (4, 1): np.array([[6, 0, 0], [-4, -4, -4], [-4, 4, -4], [1, 2, 4], [1, -2, 4], [0, 0, 6]]),
    (4, 2): np.array([[3, 0, 0], [-3, 0, -3], [-1, 0, 1], [1, 0, 2], [0, 0, 6], *[[0, 6, 0]] * 4]),
}
"""By the side of the output tile, and the stride."""


@dataclass(frozen=True)
class Winograd(FilterFormat):
    """`G . filter . G^T` in int16, streamed. Filters and channels are padded with zeros to multiples of four.

    Channels go in the order 0, 2, 1, 3. The biases are for inputs moved up by 128.
    """

    filters: int
    channels: int
    tile: int
    stride: int

    @property
    def matrix(self) -> Array:
        return TRANSFORMS[self.tile, self.stride]

    @property
    def side(self) -> int:
        """Of a transformed filter, and of the input under a tile."""
        return len(self.matrix)

    @property
    def streamed(self) -> Streamed:
        shape = round_up(self.filters, BLOCK), self.side, self.side, round_up(self.channels, 4)
        order = np.arange(np.prod(shape[1:])).reshape(-1, 2, 2).swapaxes(1, 2)
        return Streamed(shape, 1, BLOCK, tuple(order.ravel().tolist()), INT16)

    def encode(self, filters: Filters) -> dict[str, Array]:
        assert filters.multiplier is not None
        extra = 0, -self.filters % BLOCK
        weights = np.pad(_transform(self.matrix, filters.weights), (extra, (0, 0), (0, 0), (0, -self.channels % 4)))
        bias = moved_bias(filters.bias, filters.weights, -128)
        return self.streamed.encode(
            Filters(weights.astype(INT16), np.pad(bias, extra), np.pad(filters.multiplier, extra))
        )

    def decode(self, arrays: dict[str, Array]) -> Filters:
        stored = self.streamed.decode(arrays).select(np.arange(self.filters))
        inverse = np.linalg.pinv(self.matrix)
        weights = np.rint(_transform(inverse, stored.weights[..., : self.channels])).astype(INT8)
        return Filters(weights, moved_bias(stored.bias, weights, 128), stored.multiplier)

    def nbytes(self, filters: Filters) -> int:
        return round_up(self.filters, BLOCK) * (8 + 2 * self.side**2 * round_up(self.channels, 4))


def _transform(matrix: Array, weights: Array) -> Array:
    return np.asarray(np.einsum("ij,njkc,lk->nilc", matrix, weights, matrix, optimize=True))
