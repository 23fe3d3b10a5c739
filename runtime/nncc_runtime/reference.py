"""What a compiled folder's Python reference does."""

import argparse
import json
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path

import numpy as np
from numpy.typing import ArrayLike

from . import formats, records, subprogram  # noqa: F401  (loading needs their classes)
from .data import DataError, as_samples, by_name, check_destination, read_samples, write_samples
from .machine import Machine
from .npu.commands import Fault
from .npu.system import System
from .program import Program
from .types import Array

IMAGE_FILE = "image.bin"
"""Beside the program's file, if there is an accelerator."""


class Reference:
    def __init__(self, program: Program) -> None:
        self.program = program
        self.inputs = program.input_specs
        self.reset()

    @staticmethod
    def load(path: Path) -> "Reference":
        program = records.load(path)
        if program.hardware:
            program = replace(program, image=np.fromfile(path.with_name(IMAGE_FILE), np.uint8))
        return Reference(program)

    def reset(self) -> None:
        """Forgets the model's state, as `NAME_init` does."""
        self.machine = System(self.program) if self.program.hardware else Machine(self.program)

    def run(self, inputs: Mapping[str, ArrayLike] | ArrayLike) -> dict[str, Array]:
        """The outputs by name. They have a leading axis of samples, unless the inputs have just the model's shapes."""
        arrays = by_name(inputs, self.inputs)
        outputs = self.machine.run_samples(as_samples(arrays, self.inputs))
        single = all(arrays[spec.name].shape == spec.type.shape for spec in self.inputs)
        return {name: y[0, ...] for name, y in outputs.items()} if single else outputs

    def main(self, *own_files: Path) -> None:
        """No result may replace `own_files`."""
        parser = argparse.ArgumentParser(description="Runs the compiled model with NumPy.")
        parser.add_argument("inputs", type=Path, help="a data file, with a leading axis of samples")
        parser.add_argument("-o", "--output", type=Path, help="an .npz file to write; without it, outputs are printed")
        if self.program.hardware:
            parser.add_argument("--counters", type=Path, help="a .json file for the accelerator's means per inference")
        arguments = parser.parse_args()
        try:
            check_destination("-o", arguments.output, ".npz", arguments.inputs, *own_files)
            if self.program.hardware:
                check_destination(
                    "--counters", arguments.counters, ".json", arguments.inputs, arguments.output, *own_files
                )
            outputs = self.machine.run_samples(read_samples(arguments.inputs, self.inputs))
            if arguments.output:
                write_samples(arguments.output, outputs)
            else:
                print(*(f"{name!r}:\n{y}" for name, y in outputs.items()), sep="\n")
            if isinstance(self.machine, System) and arguments.counters:
                arguments.counters.write_text(json.dumps(self.machine.recorder.counters(), indent=2) + "\n")
        except (DataError, Fault, OSError) as error:
            parser.exit(1, f"error: {error}\n")
