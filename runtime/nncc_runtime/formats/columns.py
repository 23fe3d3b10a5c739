"""The `columns` format: the interleaved columns of sub-matrices, whose rows are dealt to processing elements."""

import heapq
from dataclasses import dataclass

import numpy as np

from ..types import Array, ceil_div
from .sparse import SparseFormat, compress, expand, narrowest


@dataclass(frozen=True)
class Columns(SparseFormat):
    """Arrays `lengths`, `rows` and `values`, and with several PEs `owners`: the PE of each [group, row].

    A group's matrix has a row for each filter and a column for each tap. It is cut into `submatrices` of `height`
    rows, the last maybe short. Lengths are in the order [group, column, sub-matrix], and so are the weights.
    """

    family = "columns"

    submatrices: int = 1
    pes: int = 1
    balanced: bool = True
    """Otherwise rows are dealt round-robin."""

    @property
    def height(self) -> int:
        return ceil_div(self.shape[0] // self.groups, self.submatrices)

    def encode_weights(self, weights: Array) -> dict[str, Array]:
        matrices = self.to_matrix(weights).reshape(self.groups, -1, self.taps)
        matrices = np.pad(matrices, [(0, 0), (0, self.submatrices * self.height - matrices.shape[1]), (0, 0)])
        arrays = dict(zip(("lengths", "rows", "values"), compress(matrices.swapaxes(1, 2).reshape(-1, self.height))))
        if self.pes > 1:
            side_by_side = matrices.reshape(self.groups, self.submatrices, self.height, self.taps)
            lengths = np.count_nonzero(side_by_side, axis=(1, 3)).reshape(-1)
            owners = balance(lengths, self.pes) if self.balanced else np.arange(len(lengths)) % self.pes
            arrays["owners"] = narrowest(owners, self.pes - 1)
        return arrays

    def decode_weights(self, arrays: dict[str, Array]) -> Array:
        columns = expand(arrays["lengths"], arrays["rows"], arrays["values"], self.height)
        matrices = columns.reshape(self.groups, self.taps, -1).swapaxes(1, 2)
        return self.from_matrix(matrices[:, : self.shape[0] // self.groups])


def balance(lengths: Array, pes: int) -> Array:
    """A PE for each row, such that no move or swap of rows brings the fullest or the emptiest PE nearer another.

    The best of all deals is NP-hard to find. This deals the longest rows first, each to the emptiest PE, then trades.
    """
    lengths = lengths.astype(np.int64)
    owners = np.zeros(len(lengths), np.int64)
    emptiest = [(0, pe) for pe in range(pes)]
    for row in np.argsort(-lengths, kind="stable"):
        load, owners[row] = emptiest[0]
        heapq.heapreplace(emptiest, (load + int(lengths[row]), emptiest[0][1]))
    while _trade(lengths, owners, pes):
        pass
    return owners


def _trade(lengths: Array, owners: Array, pes: int) -> bool:
    """Narrows one gap between PEs, if any can be."""
    loads = np.bincount(owners, lengths, pes)
    order = np.argsort(loads, kind="stable")
    for full, empty in [*((order[-1], pe) for pe in order[:-1]), *((pe, order[0]) for pe in order[:0:-1])]:
        gap = loads[full] - loads[empty]
        if gap < 2:
            continue
        given, taken = (np.unique(lengths[owners == pe]) for pe in (full, empty))
        taken = np.append(0, taken)  # Taking nothing back makes the swap a move.
        gaps = np.abs(gap - 2 * (given[:, None] - taken))
        give, take = np.unravel_index(gaps.argmin(), gaps.shape)
        if gaps[give, take] < gap:
            if take:
                owners[np.argmax((owners == empty) & (lengths == taken[take]))] = full
            owners[np.argmax((owners == full) & (lengths == given[give]))] = empty
            return True
    return False
