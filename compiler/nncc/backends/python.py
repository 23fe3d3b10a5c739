"""The Python backend: a short script, the program, and a copy of the runtime that reads it."""

from dataclasses import replace
from pathlib import Path

import nncc_runtime
from nncc_runtime import records
from nncc_runtime.reference import IMAGE_FILE

from ..planner import Plan
from .templating import render


def python_files(plan: Plan, name: str) -> dict[str, bytes]:
    root = Path(nncc_runtime.__file__).parent
    runtime = {f"{name}_runtime/{path.relative_to(root).as_posix()}": path.read_bytes() for path in root.rglob("*.py")}
    if plan.program.image is not None:
        runtime[f"{name}_runtime/{IMAGE_FILE}"] = plan.program.image.tobytes()
    return {
        f"{name}_reference.py": render("reference.py", name=name, program=plan.program),
        f"{name}_runtime/program.npz": records.dump(replace(plan.program, image=None)),
        **dict(sorted(runtime.items())),
    }
