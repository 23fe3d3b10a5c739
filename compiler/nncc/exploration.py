"""Compiles and runs a model for each combination of some hardware parameters."""

import csv
import io
import itertools
import multiprocessing
import os
from collections.abc import Mapping, Sequence
from concurrent.futures import ProcessPoolExecutor
from dataclasses import asdict, dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

from nncc_runtime.data import DataError, random_samples, read_samples
from nncc_runtime.npu import Hardware
from nncc_runtime.npu.system import System
from nncc_targets import Target
from nncc_targets.settings import SettingError, build

from . import progress
from .api import Model, compile, find_target
from .backends.plots import Dot, scatter_plots
from .errors import NnccError

PLOT_AXIS = "On-chip memory, KiB"
FIGURES = ("cycles", "energy_pj", "pe_utilisation", "multiplies", "external_read_bytes", "external_write_bytes")


@dataclass(frozen=True)
class Point:
    settings: Mapping[str, Any]
    on_chip_bytes: int
    counters: Mapping[str, Any] | None
    """Means per inference; None if the model could not be compiled for this hardware."""
    error: str = ""

    @property
    def label(self) -> str:
        return " ".join(f"{name}={value}" for name, value in self.settings.items())


@dataclass(frozen=True)
class Exploration:
    points: Sequence[Point]

    def csv(self) -> str:
        text = io.StringIO()
        writer = csv.writer(text)
        writer.writerow([*self.points[0].settings, "on_chip_bytes", *FIGURES, "error"])
        for point in self.points:
            figures = [round(point.counters[name], 4) if point.counters else "" for name in FIGURES]
            writer.writerow([*point.settings.values(), point.on_chip_bytes, *figures, point.error])
        return text.getvalue()

    def svg(self) -> bytes:
        """Cycles and energy against on-chip memory, coloured by the first parameter."""

        def dots(figure: str, unit: float) -> list[Dot]:
            return [
                Dot(x.on_chip_bytes / 1024, x.counters[figure] / unit, x.label.partition(" ")[0], x.label)
                for x in self.points
                if x.counters
            ]

        plots = {"Cycles per inference": dots("cycles", 1), "Energy per inference, µJ": dots("energy_pj", 1e6)}
        return scatter_plots(PLOT_AXIS, plots)


def with_hardware(target: Target, changes: Mapping[str, Any]) -> Target:
    """`target` with some fields of its `[hardware]` table changed."""
    if not target.hardware:
        raise NnccError(f"--target: {target.name} has no accelerator. Choose npu, or a .toml file that extends it.")
    try:
        return replace(target, hardware=build(Hardware, asdict(target.hardware) | dict(changes), "hardware"))
    except SettingError as error:
        raise NnccError(f"--set: {error}") from error


def explore(
    model: Model,
    sweep: Mapping[str, Sequence[Any]],
    *,
    data: str | os.PathLike[str] | None = None,
    samples: int = 4,
    **options: Any,
) -> Exploration:
    """Tries every combination of the values in `sweep`, on all cores. The other keywords are those of `compile`.

    Zeros save work, so the first `samples` of a data file give truer figures than the default, which is random input.
    """
    base = find_target(options.pop("target", "npu"))
    if not all(sweep.values()) or samples < 1:
        raise NnccError("Give each parameter of --set at least one value, and --samples a number from 1 up.")
    combinations = [dict(zip(sweep, values)) for values in itertools.product(*sweep.values())]
    targets = [with_hardware(base, changes) for changes in combinations]
    measure = partial(_measure, model, data, samples, options)
    points = []
    with (
        progress.stage("Exploring", len(targets)) as advance,
        ProcessPoolExecutor(mp_context=multiprocessing.get_context("spawn")) as pool,
    ):
        for point in pool.map(measure, targets, combinations):
            points.append(point)
            advance()
    if not any(point.counters for point in points):
        raise NnccError(points[-1].error)
    return Exploration(points)


def _measure(
    model: Model,
    data: str | os.PathLike[str] | None,
    samples: int,
    options: Mapping[str, Any],
    target: Target,
    changes: Mapping[str, Any],
) -> Point:
    assert target.hardware
    try:
        program = compile(model, target=target, **options).plan.program
        specs = program.input_specs
        inputs = read_samples(Path(data), specs) if data else random_samples(specs, samples)
    except (NnccError, DataError) as error:
        return Point(changes, target.hardware.on_chip_bytes, None, str(error))
    system = System(program)
    system.run_samples({name: x[:samples] for name, x in inputs.items()})
    return Point(changes, target.hardware.on_chip_bytes, system.recorder.counters())
