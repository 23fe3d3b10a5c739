"""The run-length codec, for weights and feature maps alike, and the `rle` format that stores filters with it."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from ..types import INT8, UINT8, UINT32, Array, ceil_div
from .sparse import SparseFormat

REPEAT = 0x80
"""In a stream that compresses repeats, this bit of a run's length means "repeat the last value"."""


@dataclass(frozen=True)
class RunLengthCode:
    """Streams that are read in parallel, padded to one length with runs of length 0."""

    data: Array
    """[stream, element]: a value, or the length of a run."""
    valid: Array
    """[stream, element]: True for a value."""
    repeats: bool = False

    @staticmethod
    def encode(streams: Sequence[Array], zero: int = 0, threshold: float = 0, repeats: bool = False) -> "RunLengthCode":
        """An element is valid if it lies further than `threshold` from `zero`. Values are stored as they are."""
        coded = [_encode_stream(stream, zero, threshold, repeats) for stream in streams]
        length = max(len(data) for data, _ in coded)
        data, valid = (np.stack([np.pad(x, (0, length - len(x))) for x in parts]) for parts in zip(*coded))
        return RunLengthCode(data, valid, repeats)

    def decode(self, zero: int = 0) -> list[Array]:
        positions = np.arange(self.data.shape[1])
        last_value = np.maximum.accumulate(np.where(self.valid, positions, 0), axis=1)
        values = np.where(self.valid | self.repeating, np.take_along_axis(self.data, last_value, axis=1), zero)
        return [np.repeat(stream, counts) for stream, counts in zip(values, self.counts)]

    @property
    def counts(self) -> Array:
        """How many plain elements each coded one stands for."""
        return np.where(self.valid, 1, self._runs & _longest_run(self.repeats))

    @property
    def repeating(self) -> Array:
        """Which elements are runs of the last value."""
        return (self._runs >= REPEAT) & self.repeats

    @property
    def _runs(self) -> Array:
        runs = np.where(self.valid, 0, self.data)
        return (runs.view(UINT8) if runs.dtype == INT8 else runs).astype(np.int64)

    def to_arrays(self) -> dict[str, Array]:
        """`header` is the flags, the number of streams and their length. `validity` starts at each byte's bit 0."""
        return {
            "header": np.array([self.repeats, *self.data.shape], UINT32),
            "validity": np.packbits(self.valid, axis=1, bitorder="little").reshape(-1),
            "elements": self.data.reshape(-1),
        }

    @staticmethod
    def from_arrays(arrays: dict[str, Array]) -> "RunLengthCode":
        flags, streams, length = arrays["header"].tolist()
        bits = np.unpackbits(arrays["validity"], bitorder="little").reshape(streams, -1)
        return RunLengthCode(arrays["elements"].reshape(streams, length), bits[:, :length] == 1, bool(flags & 1))


def _longest_run(repeats: bool) -> int:
    return REPEAT - 1 if repeats else 0xFF


def _encode_stream(stream: Array, zero: int, threshold: float, repeats: bool) -> tuple[Array, Array]:
    invalid = np.abs(stream.astype(np.float32) - zero) <= threshold
    repeated = np.zeros(len(stream), bool)
    if repeats:
        repeated[1:] = (stream[1:] == stream[:-1]) & ~invalid[1:]
    kinds = invalid + 2 * repeated.astype(INT8)
    starts = np.flatnonzero((kinds == 0) | (np.diff(kinds, prepend=0) != 0))

    longest, spans = _longest_run(repeats), np.diff(starts, append=len(stream))
    pieces = ceil_div(spans, longest)
    lengths = np.full(pieces.sum(), longest)
    lengths[np.cumsum(pieces) - 1] = spans - (pieces - 1) * longest
    starts = np.repeat(starts, pieces)
    # One repeat is no shorter as a run than as the value that it is.
    valid = (kinds[starts] == 0) | (repeated[starts] & (lengths == 1))
    return np.where(valid, stream[starts], (lengths + REPEAT * repeated[starts]).astype(stream.dtype)), valid


@dataclass(frozen=True)
class RunLengths(SparseFormat):
    """The arrays of a `RunLengthCode`. Filter `f` goes to stream `f % streams`, and runs go on from one to the next."""

    family = "rle"

    streams: int = 1
    repeats: bool = False

    def encode_weights(self, weights: Array) -> dict[str, Array]:
        matrix = self.to_matrix(weights)
        streams = [matrix[first :: self.streams].reshape(-1) for first in range(self.streams)]
        return RunLengthCode.encode(streams, repeats=self.repeats).to_arrays()

    def decode_weights(self, arrays: dict[str, Array]) -> Array:
        matrix = np.empty((self.shape[0], self.taps), arrays["elements"].dtype)
        for first, stream in enumerate(RunLengthCode.from_arrays(arrays).decode()):
            matrix[first :: self.streams] = stream.reshape(-1, self.taps)
        return self.from_matrix(matrix)
