"""Which bytes of a program's memories hold what, and when."""

from collections import Counter, defaultdict
from dataclasses import dataclass, replace
from itertools import accumulate

from nncc_runtime.program import Place, Program

from .footprints import byte_span, places_read, places_written


@dataclass(frozen=True)
class Patch:
    """Some bytes, from the step that writes them to the last that reads them. Each layer takes one unit of time."""

    memory: str
    addresses: range
    start: float
    end: float
    owner: int | None
    """The layer that writes them; None for an input or a state."""
    is_scratch: bool = False
    was_read: bool = False


def memory_map(program: Program) -> list[Patch]:
    """Time runs from 0 to the number of layers plus one; inputs are written in the first half unit."""
    calls = Counter(step.layer for step in program.steps)
    times = list(accumulate((1 / calls[step.layer] for step in program.steps), initial=0.5))
    lives = _Lives()
    for place in (*(port.place for port in program.inputs), *program.states):
        lives.write(place, 0, times[0], None)
    for step, start, end in zip(program.steps, times, times[1:]):
        layer = program.layers[step.layer]
        for place in places_read(layer, step.call):
            lives.read(place, end)
        for place in places_written(layer, step.call):
            lives.write(place, start, end, step.layer)
        scratch = range(layer.scratch_address, layer.scratch_address + layer.scratch_bytes)
        lives.over.append(Patch("arena", scratch, start, end, step.layer, is_scratch=True))
    for place in (*(port.place for port in program.outputs), *program.next_states):
        lives.read(place, times[-1] + 0.5)
    return [patch for patches in (lives.over, *lives.held.values()) for patch in patches if patch.addresses]


class _Lives:
    def __init__(self) -> None:
        self.held: defaultdict[tuple[str, int], list[Patch]] = defaultdict(list)
        """By their memory and tensor."""
        self.over: list[Patch] = []

    def read(self, place: Place, end: float) -> None:
        self.held[place.memory, place.tensor] += [replace(x, end=end, was_read=True) for x in self._take(place)]

    def write(self, place: Place, start: float, end: float, owner: int | None) -> None:
        # What nothing has read yet is a piece of the same tensor, interleaved with this one.
        for patch in self._take(place):
            (self.over if patch.was_read else self.held[place.memory, place.tensor]).append(patch)
        self.held[place.memory, place.tensor].append(Patch(place.memory, byte_span(place), start, end, owner))

    def _take(self, place: Place) -> list[Patch]:
        """Removes the parts of patches that lie within `place`, and gives them."""
        span, inside, outside = byte_span(place), [], []
        for patch in self.held[place.memory, place.tensor]:
            low, high = max(patch.addresses.start, span.start), min(patch.addresses.stop, span.stop)
            if low < high:
                inside.append(replace(patch, addresses=range(low, high)))
                rest = (range(patch.addresses.start, low), range(high, patch.addresses.stop))
                outside += [replace(patch, addresses=addresses) for addresses in rest if addresses]
            else:
                outside.append(patch)
        self.held[place.memory, place.tensor][:] = outside
        return inside
