"""What a runner hands back."""

from dataclasses import dataclass

import numpy as np

from nncc_runtime.npu.recorder import Recorder


@dataclass(frozen=True)
class LayerProfile:
    """A layer's share of an inference, without the layers that it calls."""

    name: str
    cycles: int
    instructions: int


@dataclass(frozen=True)
class Profile:
    """What the emulator measured. Counts are means per call of `NAME_run`, and cycles are an estimate."""

    core: str
    compiler: str
    cycles: int
    instructions: int
    layers: tuple[LayerProfile, ...]
    """In the report's order. The totals also count the code between layers."""
    stack_bytes: int
    """The high-water mark."""
    flash_bytes: int
    """Code and constants that the model's interface reaches, library code included."""
    static_ram_bytes: int


@dataclass(frozen=True)
class Run:
    outputs: dict[str, np.ndarray]
    """By name, with a leading axis of samples."""
    profile: Profile | None = None
    """Only the emulator gives one."""
    accelerator: Recorder | None = None
    """Its counters and its timeline, if the target has one."""
