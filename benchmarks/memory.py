"""RAM against time on an emulated Cortex-M4, for each allocator and goal, and with spill.

python benchmarks/memory.py [--cases DIR]
"""

import argparse
import tempfile
from pathlib import Path

import nncc
from nncc.runners import run_on_emulator
from nncc_runtime.data import random_samples

SETTINGS = {
    "double-ended": {"allocator": "double-ended"},
    "default": {},
    "--optimize ram": {"optimize": "ram"},
    "--ram 12K, spill": {"ram": 12 << 10, "external_ram": 1 << 20},
}
COLUMNS = ("RAM", "arena", "bound", "moved", "cycles")


def measure(model, settings):
    """RAM is the arena, the static data and the stack's high-water mark."""
    compiled = nncc.compile(model, target="cortex-m4", **settings)
    with tempfile.TemporaryDirectory() as folder:
        compiled.save(folder)
        samples = random_samples(compiled.plan.program.input_specs, 1)
        profile = run_on_emulator(Path(folder), samples).profile
    report = compiled.report
    ram = report["arena_bytes"] + profile.static_ram_bytes + profile.stack_bytes
    return ram, report["arena_bytes"], report["arena_lower_bound_bytes"], report["moved_bytes"], profile.cycles


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--cases", type=Path, help="measure this folder's tiny/*_int8, and not the example")
    cases = parser.parse_args().cases
    models = {"fashion_int8": Path(__file__).parent.parent / "models" / "fashion_int8.onnx"}
    if cases:
        models = {path.parent.name: path for path in sorted(cases.glob("tiny/*_int8/model.onnx"))}

    print(f"{'model':14}{'options':18}" + "".join(f"{column:>12}" for column in COLUMNS))
    for name, model in models.items():
        for label, settings in SETTINGS.items():
            figures = "".join(f"{figure:>12,}" for figure in measure(model, settings))
            print(f"{name:14}{label:18}{figures}", flush=True)


if __name__ == "__main__":
    main()
