"""Runs a compiled folder's own Python reference, whichever release wrote it."""

import runpy
from collections.abc import Mapping
from pathlib import Path
from zipfile import BadZipFile

import numpy as np

from ..errors import NnccError
from .folder import CompiledFolder
from .results import Run


def run_on_reference(folder: Path, inputs: Mapping[str, np.ndarray]) -> Run:
    script = folder / f"{CompiledFolder.read(folder).name}_reference.py"
    try:
        reference = runpy.run_path(str(script))["reference"]
    except (OSError, ImportError) as error:
        raise NnccError(f"{folder} has lost part of its reference ({error}). Compile the model again.") from error
    except (ValueError, EOFError, SyntaxError, BadZipFile) as error:
        raise NnccError(f"The reference in {folder} is damaged. Compile the model again.") from error
    try:
        return Run(reference.machine.run_samples(inputs), accelerator=getattr(reference.machine, "recorder", None))
    except (ValueError, IndexError) as error:
        raise NnccError(f"{script}: {error}") from error
