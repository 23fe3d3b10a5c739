"""The accelerator model's cycles beside Vela's estimates, and what each of its mechanisms buys.

python benchmarks/accelerator.py --cases DIR

Without --cases it measures the example in models/ alone. Tables are Markdown.
"""

import json
import statistics
import time
from dataclasses import dataclass
from pathlib import Path
from unittest import mock

import numpy as np
from common import MODELS, argument_parser, print_table

import nncc
from nncc.api import find_target
from nncc.exploration import with_hardware
from nncc.planner.double_ended import DoubleEnded

SAMPLES = 8


@dataclass
class Case:
    name: str
    model: Path
    inputs: dict
    options: dict
    vela: int = 0

    @staticmethod
    def read(folder):
        vela = json.loads((folder / "case.json").read_text()).get("peers", {}).get("npu", {}).get("time", 0)
        calibration = folder.parent / "calibration.npz"
        options = {"quantize": "int8", "calibration": calibration} if calibration.exists() else {}
        return Case(folder.name, folder / "model.onnx", dict(np.load(folder / "inputs.npz")), options, vela)

    def measure(self, options=None, **hardware):
        """The counters, with each layer's entry of the report, and the CPU time of one inference."""
        target = with_hardware(find_target("npu"), hardware)
        compiled = nncc.compile(self.model, target=target, **self.options | (options or {}))
        inputs = {name: x[:SAMPLES] for name, x in self.inputs.items()}
        start = time.process_time()
        compiled.run(inputs)
        seconds = (time.process_time() - start) / len(next(iter(inputs.values())))
        layers = [inner for layer in compiled.report["layers"] for inner in layer.get("layers", [layer])]
        engines = sorted({layer["runs_on"] for layer in layers if layer["macs"]})
        return compiled.counters | {"seconds": seconds, "engines": engines, "arena": compiled.report["arena_bytes"]}


class WritingEveryLayerOut(DoubleEnded):
    """Every map between two layers goes to external memory and comes back."""

    def fastest(self, selector, limit, spill):
        tasks, lives = self.workload.tasks, self.workload.lives
        external = {tensor for tensor, life in lives.items() if life.born >= 0 and life.dies < len(tasks)}
        return [self._best(selector, position, external, limit) for position in range(len(tasks))]


def table(title, headings, rows):
    print(f"\n### {title}\n")
    print_table(headings, rows)


def against_vela(cases):
    runs = [case.measure() for case in cases]
    rows = [
        (
            case.name,
            ", ".join(x["engines"]),
            x["cycles"],
            x["host_cycles"],
            x["stall_weight_load"],
            f"{x['pe_utilisation']:.0%}",
            f"{x['energy_pj'] / 1e6:.1f}",
            case.vela or "",
            f"{case.vela / x['cycles']:.2f}x" if case.vela else "",
            f"{x['seconds']:.2f}",
        )
        for case, x in zip(cases, runs)
    ]
    headings = ("Model", "Engines", "Cycles", "On the host", "Awaiting weights", "PEs busy", "µJ", "Vela", "Ratio")
    table("Cycles for one inference", (*headings, "CPU s to model"), rows)
    if compared := [case for case in cases if case.vela]:
        for lanes in (4, 2, 1):
            mean = statistics.geometric_mean(x.vela / x.measure(output_lanes=lanes)["cycles"] for x in compared)
            print(f"\nGeometric mean of the ratios with output_lanes = {lanes}: {mean:.2f}x")


def mechanisms(cases, pruned_cnn, pruned_lstm):
    baseline = {"allocator": "double-ended"}

    def written_out(case, **hardware):
        with mock.patch("nncc.planner.goals.DoubleEnded", WritingEveryLayerOut):
            return case.measure(baseline | {"external_ram": 1 << 30, "optimize": "speed"}, **hardware)

    def switch(name):
        return lambda case: (case.measure(), case.measure(**{name: False}))

    def formats(case):
        return [case.measure({"weight_format": name}, zero_skipping=False) for name in ("rle", "dense")]

    trials = [
        ("Zero skipping", cases, switch("zero_skipping")),
        ("Loading weights ahead", cases, switch("weight_prefetch")),
        ("Double-ended reuse", cases, lambda x: (x.measure(baseline), written_out(x, spill_coding=False))),
        ("Run-length coding of spills", cases, lambda x: (written_out(x), written_out(x, spill_coding=False))),
        ("Run-length coding of weights", pruned_cnn, formats),
        ("Row balancing", pruned_lstm, switch("row_balancing")),
        ("Interleaved columns", pruned_lstm, switch("column_order")),
        ("Local buffers' prefetch", pruned_lstm, switch("local_prefetch")),
    ]

    def row(name, chosen, trial):
        pairs = list(map(trial, chosen))
        cycles, energy = ([off[figure] / on[figure] for on, off in pairs] for figure in ("cycles", "energy_pj"))
        models = chosen[0].name if len(chosen) == 1 else f"all {len(chosen)}"
        spread = f" ({min(cycles):.2f} to {max(cycles):.2f})" if len(chosen) > 1 else ""
        mean = statistics.geometric_mean
        return name, models, f"{mean(cycles):.3f}x{spread}", f"{mean(energy):.2f}x"

    rows = (row(*trial) for trial in trials if trial[1])
    table("What switching each mechanism off costs", ("Mechanism", "Models", "Cycles", "Energy"), rows)


def matrix_engine(case):
    """The engine's own cycles in the gates' product, with ports wide enough for its PEs."""

    def cycles(pes, **switches):
        hardware = {"operand_ports": pes, "weight_port": 4 * pes, "weight_bytes": 1 << 17} | switches
        layers = case.measure({"weight_format": "columns"}, **hardware)["layers"]
        gates = max(layers, key=lambda layer: layer["multiplies"])
        return gates["compute_cycles"] + gates["stall_local_buffer"] + gates["stall_imbalance"]

    def row(pes):
        full, names = cycles(pes), ("row_balancing", "column_order", "local_prefetch")
        without = [{name: False} for name in names] + [dict.fromkeys(names, False)]
        return str(pes), full, *(f"{cycles(pes, **off) / full:.2f}x" for off in without)

    headings = ("PEs", "Cycles", "Round-robin", "Row by row", "No prefetch", "All three")
    table(
        f"The matrix engine on {case.name}, {case.options.get('prune', 'as trained')}",
        headings,
        map(row, (8, 16, 32, 64)),
    )


def main():
    parser = argument_parser(__doc__, cases="a folder of model cases, with tiny/ and fashion/")
    root = parser.parse_args().cases
    if not root:
        samples = np.load(MODELS / "fashion_samples.npz")["x"]
        name = nncc.compile(MODELS / "fashion_int8.onnx").report["inputs"][0]["name"]
        example = Case("fashion_int8", MODELS / "fashion_int8.onnx", {name: samples}, {})
        against_vela([example])
        mechanisms([example], [], [])
        return

    tiny = list(map(Case.read, sorted(root.glob("tiny/*_int8"))))
    cnn, pruned_cnn, lstm, pruned_lstm = (
        Case.read(root / "fashion" / f"fashion_{name}") for name in ("cnn", "cnn_sparse90", "lstm", "lstm_sparse90")
    )
    against_vela([*tiny, cnn, pruned_cnn, lstm, pruned_lstm])
    mechanisms(tiny, [pruned_cnn], [pruned_lstm])
    matrix_engine(pruned_lstm)
    lstm.options["prune"] = 0.9
    matrix_engine(lstm)


if __name__ == "__main__":
    main()
