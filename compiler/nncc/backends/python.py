"""The Python backend: a short script, the program, and a copy of the runtime that reads it."""

from pathlib import Path

import nncc_runtime
from nncc_runtime import records

from ..planner import Plan
from .templating import render


def python_files(plan: Plan, name: str) -> dict[str, bytes]:
    root = Path(nncc_runtime.__file__).parent
    runtime = {f"{name}_runtime/{path.relative_to(root).as_posix()}": path.read_bytes() for path in root.rglob("*.py")}
    return {
        f"{name}_reference.py": render("reference.py", name=name, program=plan.program),
        f"{name}_runtime/program.npz": records.dump(plan.program),
        **dict(sorted(runtime.items())),
    }
