"""Gives every tensor, line buffer and scratch area of a schedule its address."""

from collections.abc import Sequence
from dataclasses import replace

from nncc.ir import Tensor
from nncc_runtime.program import Memory
from nncc_runtime.types import round_up

from .packing import Buffer, Overlap, lower_bound, pack
from .scheduler import Scheduler
from .selection import Choice
from .streams import Stream
from .workload import WORD, footprint


class Placement:
    """Time is counted in steps: 0 is before the run, and then each stage is one."""

    def __init__(self, scheduler: Scheduler, choices: Sequence[Choice]) -> None:
        self.choices = choices
        self.workload = workload = scheduler.workload
        self._buffers: dict[Memory, list[Buffer]] = {"arena": [], "external": []}
        self._homes: dict[Tensor, tuple[Memory, int]] = {}
        self._steps = [step for step, choice in enumerate(choices, 1) for _ in choice.stage.span] + [len(choices) + 1]
        self._external = {tensor for choice in choices for tensor in choice.stage.external}
        #: What the two memories have to be aligned to, beyond what their types ask.
        self.cache_line = scheduler.cache_line if self._external else 0

        for state, value in zip(workload.graph.states, workload.next_states):
            self._add(state.current, 0, len(choices) + 2)
            self._homes[value] = self._homes[state.current]
        for tensor in (x.view.tensor for x in workload.graph.inputs):
            self._add(tensor, 0, self._end(tensor))
        self._overlaps: dict[int, Overlap] = {}
        self._pools: list[int] = []
        self._scratches: list[int] = []
        for step, choice in enumerate(choices, 1):
            self._add_stage(step, choice)

        arena, overlaps = self._buffers["arena"], list(self._overlaps.values())
        self._offsets = {"arena": scheduler.place(arena, overlaps), "external": pack(self._buffers["external"])}
        self.lower_bound_bytes = lower_bound(arena, overlaps)

    def size(self, memory: Memory) -> int:
        ends = (offset + buffer.size for offset, buffer in zip(self._offsets[memory], self._buffers[memory]))
        return round_up(max(ends, default=0), WORD)

    @property
    def alignment(self) -> int:
        return max((buffer.alignment for buffers in self._buffers.values() for buffer in buffers), default=WORD)

    def address(self, tensor: Tensor, index: int | None = None) -> tuple[Memory, int]:
        """Give the index of its stage for a tensor that may never leave it."""
        if index is not None and tensor in (pool := self.choices[index].stage.pool):
            return "arena", self._offsets["arena"][self._pools[index]] + pool[tensor].start
        memory, buffer = self._homes[tensor]
        return memory, self._offsets[memory][buffer]

    def scratch_address(self, index: int) -> int:
        return self._offsets["arena"][self._scratches[index]]

    def stream(self, index: int) -> Stream:
        """A stage walks backwards if its result was put too near the start of its input to walk forwards."""
        stage, overlap, offsets = self.choices[index].stage, self._overlaps.get(index), self._offsets["arena"]
        if overlap and overlap.lead is not None:
            distance = offsets[overlap.source] - offsets[overlap.result]
            if -self._buffers["arena"][overlap.source].size < distance < overlap.lead:
                assert stage.mirror
                return stage.mirror
        return stage.stream

    def _end(self, tensor: Tensor) -> int:
        return self._steps[self.workload.lives[tensor].dies] + 1

    def _new(self, memory: Memory, buffer: Buffer) -> int:
        self._buffers[memory].append(buffer)
        return len(self._buffers[memory]) - 1

    def _add(self, tensor: Tensor, start: int, end: int) -> None:
        size, alignment = footprint(tensor), max(WORD, tensor.type.dtype.itemsize)
        memory: Memory = "external" if tensor in self._external else "arena"
        if memory == "external":
            alignment = max(alignment, self.cache_line)
            size = round_up(size, alignment)
        self._homes[tensor] = memory, self._new(memory, Buffer(size, start, end, alignment))

    def _add_stage(self, step: int, choice: Choice) -> None:
        stage, reuse, arena = choice.stage, choice.stage.reuse, self._buffers["arena"]
        for tensor in self.workload.made_in(stage.span):
            if reuse and tensor is reuse.result and reuse.lead is None:
                _, buffer = self._homes[tensor] = self._homes[reuse.source]
                arena[buffer] = replace(arena[buffer], end=self._end(tensor))
            elif tensor not in stage.pool:
                self._add(tensor, step, self._end(tensor))
        if reuse and reuse.lead is not None:
            # Buffers are whole words, so each may end a little after its last element.
            padding = -reuse.result.type.nbytes % WORD - -reuse.source.type.nbytes % WORD
            lag = max(0, stage.mirror.margin(reuse.source, reuse.result) + padding) if stage.mirror else None
            self._overlaps[step - 1] = Overlap(
                self._homes[reuse.source][1], self._homes[reuse.result][1], reuse.lead, lag
            )
        widest = max(x.dtype.itemsize for task in stage.tasks for x in (*task.inputs, *task.outputs))
        self._pools.append(self._new("arena", Buffer(stage.pool_bytes, step, step + 1, stage.pool_alignment)))
        self._scratches.append(self._new("arena", Buffer(choice.scratch_bytes, step, step + 1, max(WORD, widest))))
