"""A compiled folder as the runners see it: its sources, and its inputs and outputs as bytes."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

import numpy as np

from nncc_runtime.data import Spec
from nncc_runtime.npu import Hardware
from nncc_runtime.types import TensorType

from ..backends.report import FORMAT_VERSION
from ..errors import NnccError


def _spec(entry: Mapping[str, Any]) -> Spec:
    kind = TensorType(np.dtype(entry["dtype"]), tuple(entry["shape"]))
    return Spec(entry["name"], kind, entry.get("scale"), entry.get("zero_point"))


@dataclass(frozen=True)
class CompiledFolder:
    path: Path
    name: str
    target: str
    core: str | None
    inputs: tuple[Spec, ...]
    outputs: tuple[Spec, ...]
    layer_names: tuple[str, ...]
    arena_bytes: int
    estimated_cycles: int
    hardware: Hardware | None
    files: tuple[Path, ...]
    """All that nncc wrote."""

    @classmethod
    def read(cls, path: Path) -> Self:
        report_path = path / "report.json"
        advice = "Give a folder that `nncc compile` wrote."
        try:
            report = json.loads(report_path.read_bytes())
            if (version := report["format_version"]) != FORMAT_VERSION:
                raise NnccError(
                    f"{report_path} has format_version {version!r}, but this nncc reads only {FORMAT_VERSION}. "
                    "Compile the model again, or run the folder's own NAME_reference.py."
                )
            return cls(
                path=path,
                name=report["name"],
                target=report["target"],
                core=report["core"],
                inputs=tuple(map(_spec, report["inputs"])),
                outputs=tuple(map(_spec, report["outputs"])),
                layer_names=tuple(layer["name"] for layer in report["layers"]),
                arena_bytes=report["arena_bytes"],
                estimated_cycles=report["cycles"],
                hardware=Hardware(**report["hardware"]) if report.get("hardware") else None,
                files=tuple(path / name for name in report.get("files", ())),
            )
        except OSError as error:
            raise NnccError(f"Cannot read {report_path}: {error.strerror}. {advice}") from error
        except (KeyError, TypeError, ValueError) as error:
            raise NnccError(f"{report_path} is not a report of nncc ({error!r}). {advice}") from error

    @property
    def c_files(self) -> list[Path]:
        """Sources and headers."""
        return list(self.path.glob("*.[ch]"))

    def split_samples(self, inputs: Mapping[str, np.ndarray]) -> list[list[bytes]]:
        """For each sample, the bytes of each input. A model with no input runs once."""
        names = [port.name for port in self.inputs]
        if set(inputs) != set(names):
            raise NnccError(f"{self.name} takes the inputs {names}, but got {list(inputs)}.")
        arrays = [inputs[name] for name in names]
        for port, array in zip(self.inputs, arrays):
            if array.dtype != port.type.dtype or array.ndim == 0 or array.shape[1:] != port.type.shape:
                raise NnccError(
                    f"Input {port.name!r} must hold samples of {port.type.dtype} {list(port.type.shape)} "
                    f"along a leading axis, but is {array.dtype} {list(array.shape)}."
                )
        counts = {name: len(array) for name, array in inputs.items()}
        if len(set(counts.values())) > 1 or 0 in counts.values():
            raise NnccError(f"Every input needs the same number of samples, at least one, but they have {counts}.")
        return [[array[sample].tobytes() for array in arrays] for sample in range(max(counts.values(), default=1))]

    def stack_outputs(self, samples: Sequence[Sequence[bytes]]) -> dict[str, np.ndarray]:
        """The outputs by name, from each sample's bytes of each output."""
        return {
            port.name: np.stack([np.frombuffer(data, port.type.dtype).reshape(port.type.shape) for data in column])
            for port, column in zip(self.outputs, zip(*samples))
        }

    def status_error(self, status: int, sample: int) -> NnccError:
        return NnccError(
            f"{self.name}_run returned status {status} on sample {sample}. {self.path / self.name}.h explains it."
        )
