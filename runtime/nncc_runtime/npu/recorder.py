"""Keeps the accelerator's counters apart by layer, and a timeline of the first inference."""

from collections import defaultdict
from typing import Any

from .counters import Counters
from .device import ENGINES, Control, Device, Executed, Register

_TRACKS = ("host", "waiting for weights", *dict.fromkeys(f"{engine.name} engine" for engine in ENGINES.values()))


class Recorder:
    def __init__(self, device: Device) -> None:
        self.device = device
        self.layers: defaultdict[str, Counters] = defaultdict(Counters)
        self.inferences = 0
        self._layer = ""
        self._events: list[dict[str, Any]] = []
        device.on_executed = self._note_command

    def begin_inference(self) -> None:
        """With an empty weight buffer, so that every inference counts the cold load."""
        self.inferences += 1
        self.device.write(Register.CONTROL, Control.RESET)

    def enter(self, layer: str, host_cycles: int) -> None:
        """The host works on a layer for that long. What the accelerator does next is that layer's too."""
        pipeline = self.device.pipeline
        self._layer, pipeline.counters = layer, self.layers[layer]
        self._note("host", pipeline.time, pipeline.time + host_cycles)
        pipeline.idle(host_cycles)

    def counters(self) -> dict[str, Any]:
        """Means per inference, in all and under `layers`."""
        hardware, count = self.device.hardware, max(1, self.inferences)
        layers = [{"name": name, **counters.means(hardware, count)} for name, counters in self.layers.items()]
        return Counters.total(self.layers.values()).means(hardware, count) | {"layers": layers}

    def trace(self) -> dict[str, Any]:
        """In Chrome's trace event format, which Perfetto opens. A microsecond stands for a cycle."""
        names = [
            {"ph": "M", "name": "thread_name", "pid": 1, "tid": track, "args": {"name": name}}
            for track, name in enumerate(_TRACKS, 1)
        ]
        return {"traceEvents": names + self._events}

    def _note_command(self, executed: Executed) -> None:
        command = type(executed.command)
        self._note("waiting for weights", executed.fetched, executed.begun)
        self._note(
            f"{ENGINES[command].name} engine",
            executed.begun,
            executed.ended,
            command=command.__name__,
            offset=executed.offset,
        )
        levels = {"weights loaded ahead": executed.weights_ahead, "auxiliary buffer": executed.auxiliary_level}
        if self.inferences == 1:
            self._events += [
                {"ph": "C", "name": name, "pid": 1, "ts": executed.ended, "args": {"bytes": level}}
                for name, level in levels.items()
            ]

    def _note(self, track: str, start: int, stop: int, **details: object) -> None:
        if self.inferences == 1 and stop > start:
            place = {"pid": 1, "tid": _TRACKS.index(track) + 1, "ts": start, "dur": stop - start}
            self._events.append({"ph": "X", "name": self._layer, **place, "args": details})
