"""RAM against time on an emulated Cortex-M4, for each allocator and goal, and with spill.

python benchmarks/memory.py [--cases DIR]
"""

from common import MODELS, argument_parser, case_models, print_table

import nncc
from support.checks import run_c, samples_for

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
    profile = run_c(compiled, samples_for(compiled, 1)).profile
    report = compiled.report
    ram = report["arena_bytes"] + profile.static_ram_bytes + profile.stack_bytes
    return ram, report["arena_bytes"], report["arena_lower_bound_bytes"], report["moved_bytes"], profile.cycles


def main():
    parser = argument_parser(__doc__, cases="measure this folder's tiny/*_int8, and not the example")
    cases = parser.parse_args().cases
    models = case_models(cases, "tiny/*_int8") if cases else {"fashion_int8": MODELS / "fashion_int8.onnx"}
    rows = (
        (name, label, *measure(model, settings))
        for name, model in models.items()
        for label, settings in SETTINGS.items()
    )
    print_table(("model", "options", *COLUMNS), rows)


if __name__ == "__main__":
    main()
