"""What `--prune` removes. Weights go in units: one weight, a block of them, or all that read one channel."""

import re
from dataclasses import dataclass

import numpy as np

from nncc_runtime.types import Array, Shape, ceil_div

from ..errors import NnccError


class Pattern:
    """Scores and masks of weights are shaped as a layer's weights are: [filter, row, column, channel]."""

    def pool(self, scores: Array) -> Array:
        """The score of each unit."""
        return scores

    def spread(self, kept: Array, shape: Shape) -> Array:
        """The weights of the units that are kept."""
        return kept

    def keep(self, scores: Array, count: int) -> Array:
        """The best `count` units."""
        kept = np.zeros(scores.size, bool)
        kept[np.argpartition(scores, -count, axis=None)[scores.size - count :]] = True
        return kept.reshape(scores.shape)


@dataclass(frozen=True)
class Blocks(Pattern):
    filters: int
    channels: int

    def pool(self, scores: Array) -> Array:
        by_filters = np.add.reduceat(scores, range(0, scores.shape[0], self.filters), axis=0)
        return np.add.reduceat(by_filters, range(0, scores.shape[3], self.channels), axis=3)

    def spread(self, kept: Array, shape: Shape) -> Array:
        return np.asarray(kept[np.arange(shape[0]) // self.filters][..., np.arange(shape[3]) // self.channels])


@dataclass(frozen=True)
class Channels(Pattern):
    """Of a tensor with `count` channels, which a dense layer may read with its pixels flattened."""

    count: int

    def pool(self, scores: Array) -> Array:
        return np.asarray(scores.reshape(-1, self.count).sum(axis=0))

    def spread(self, kept: Array, shape: Shape) -> Array:
        return np.broadcast_to(np.resize(kept, shape[3]), shape)


@dataclass(frozen=True)
class Runs(Pattern):
    """`best` weights are kept of every `length` consecutive channels."""

    best: int
    length: int

    def keep(self, scores: Array, count: int) -> Array:
        """The best of each run, and as many others as make `count`."""
        *outer, channels = scores.shape
        length = min(self.length, channels)
        padded = np.full((*outer, ceil_div(channels, length) * length), -1, scores.dtype)
        padded[..., :channels] = scores
        runs = padded.reshape(-1, length)
        np.put_along_axis(runs, np.argsort(-runs, kind="stable")[:, : self.best], np.inf, axis=1)
        return super().keep(padded[..., :channels], count)

    def count(self, shape: Shape) -> int:
        """How many weights the pattern leaves."""
        whole, rest = divmod(shape[3], self.length)
        return shape[0] * shape[1] * shape[2] * (whole * self.best + min(rest, self.best))


@dataclass(frozen=True)
class Request:
    pattern: Pattern | None
    """None for whole channels, where each tensor has a pattern of its own."""
    share: float

    @staticmethod
    def parse(given: str | float) -> "Request":
        text = str(given).strip()
        if (found := re.fullmatch(r"([0-9]{1,6}):([0-9]{1,6})", text)) and 0 < int(found[1]) < int(found[2]):
            return Request(Runs(int(found[1]), int(found[2])), 1 - int(found[1]) / int(found[2]))
        if found := re.fullmatch(r"(?:(channels):|([1-9][0-9]{0,5})x([1-9][0-9]{0,5}):)?(0?\.[0-9]+|0)", text):
            pattern = None if found[1] else Blocks(int(found[2]), int(found[3])) if found[2] else Pattern()
            return Request(pattern, float(found[4]))
        raise NnccError(
            f"--prune: {text!r} is not a share from 0 to below 1, or a pattern. Write it like 0.8, "
            "2:4 (keep 2 of every 4), channels:0.25 or 1x4:0.8 (blocks of 1 filter by 4 channels)."
        )
