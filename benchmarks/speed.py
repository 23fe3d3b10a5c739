"""Measures the generated code on the emulated cores: python benchmarks/speed.py [--cases DIR] [--write | --check]

--write rebuilds the tables and the chart of docs/benchmarks.md, and records every count in benchmarks/counts.json.
--check fails if any count is worse than its record. Counts repeat exactly for one version of the C compilers.
Without --cases, only the project's own models are measured.
"""

import json
import re
import sys
import tempfile
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from statistics import geometric_mean

import numpy as np
from common import MODELS, ROOT, argument_parser, markdown_table

import nncc
from nncc.runners import run_on_emulator

COUNTS, PAGE, CHART = ROOT / "benchmarks/counts.json", ROOT / "docs/benchmarks.md", ROOT / "docs/speed.svg"


@dataclass(frozen=True)
class Suite:
    title: str
    pattern: str
    target: str = "cortex-m4"
    optimize: str = "balanced"
    compiler: str = "gcc"


HEADLINE = Suite("MLPerf Tiny, int8", "tiny/*_int8")
SUITES = [
    HEADLINE,
    Suite("MLPerf Tiny, int8", "tiny/*_int8", optimize="speed"),
    Suite("MLPerf Tiny, int8", "tiny/*_int8", optimize="ram"),
    Suite("Twelve other int8 layers", "layers/*"),
    Suite("MLPerf Tiny, float", "tiny/*_f32"),
    Suite("MLPerf Tiny, int8", "tiny/*_int8", "cortex-m55"),
    Suite("Twelve other int8 layers", "layers/*", "cortex-m55"),
    Suite("MLPerf Tiny, int8", "tiny/*_int8", "rv32imc"),
    Suite("MLPerf Tiny, int8", "tiny/*_int8", "cortex-m0plus"),
]
EXAMPLE = Suite("The example", "*.onnx")


def measure(job):
    """Time, flash and RAM. Only the Cortex-M4 is timed in cycles, and the others in instructions."""
    suite, model, inputs = job
    compiled = nncc.compile(model, name="net", target=suite.target, optimize=suite.optimize)
    with tempfile.TemporaryDirectory() as folder, np.load(inputs) as data:
        compiled.save(folder)
        samples = {port["name"]: data[port["name"]][:2] for port in compiled.report["inputs"]}
        profile = run_on_emulator(Path(folder), samples, compiler=suite.compiler).profile
    return {
        "time": profile.cycles if suite.target == "cortex-m4" else profile.instructions,
        "flash": profile.flash_bytes,
        "ram": compiled.report["arena_bytes"] + profile.static_ram_bytes + profile.stack_bytes,
    }


def measure_all(cases):
    """By suite and model: our counts, and the peer's."""
    jobs = {(EXAMPLE, x.stem): (x, MODELS / "fashion_samples.npz", {}) for x in sorted(MODELS.glob(EXAMPLE.pattern))}
    for suite in SUITES if cases else ():
        for case in sorted(cases.glob(suite.pattern)):
            peer = json.loads((case / "case.json").read_text())["peers"][suite.target]
            jobs[suite, case.name] = case / "model.onnx", case / "inputs.npz", peer
    with ProcessPoolExecutor() as pool:
        counts = pool.map(measure, [(suite, *job[:2]) for (suite, _), job in jobs.items()])
        results = {}
        for ((suite, name), (_, _, peer)), ours in zip(jobs.items(), counts):
            results.setdefault(suite, {})[name] = ours, peer
    return results


def speedups(models):
    return {name: peer["time"] / ours["time"] for name, (ours, peer) in models.items()}


def summary(results):
    rows = []
    for suite, models in results.items():
        if suite != EXAMPLE:
            ratios, (_, peer) = speedups(models).values(), next(iter(models.values()))
            figures = f"{geometric_mean(ratios):.2f}x", f"{min(ratios):.2f}x"
            rows.append([suite.title, f"`{suite.target}`", f"`{suite.optimize}`", peer["name"], *figures])
    return markdown_table(["Models", "Target", "`--optimize`", "Peer", "Geometric mean", "Worst"], rows)


def details(results):
    rows = []
    for suite, models in results.items():
        for name, (ours, peer) in models.items() if suite.target == "cortex-m4" else ():
            counts = [f"{x[key]:,}" if key in x else "" for key in ours for x in (ours, peer)]
            ratio = f"{peer['time'] / ours['time']:.2f}x" if peer else ""
            rows.append([f"`{name}`", f"`{suite.optimize}`", ratio, *counts])
    return markdown_table(["Model", "`--optimize`", "Speed-up", "Cycles", "Peer", "Flash", "Peer", "RAM", "Peer"], rows)


def chart(results):
    """A bar for each model and goal, in multiples of the peer's speed."""
    goals = [suite for suite in results if (suite.pattern, suite.target) == (HEADLINE.pattern, HEADLINE.target)]
    colours, left, unit = ["#2166ac", "#67a9cf", "#ef8a62"], 110, 90
    marks = []
    for column, (suite, colour) in enumerate(zip(goals, colours)):
        marks.append(f'<text x="{left + 170 * column}" y="18" fill="{colour}">■ --optimize {suite.optimize}</text>')
        for row, (name, ratio) in enumerate(speedups(results[suite]).items()):
            y = 32 + 58 * row + 16 * column
            marks.append(f'<rect x="{left}" y="{y}" width="{unit * ratio:.0f}" height="14" fill="{colour}"/>')
            marks.append(f'<text x="{left + unit * ratio + 4:.0f}" y="{y + 12}">{ratio:.2f}x</text>')
            marks += [f'<text x="{left - 8}" y="{y + 12}" text-anchor="end">{name}</text>'] * (column == 1)
    bottom = 32 + 58 * len(results[HEADLINE])
    marks.append(f'<path d="M{left + unit} 26V{bottom}" stroke="#222" stroke-dasharray="4"/>')
    marks.append(f'<text x="{left + unit}" y="{bottom + 14}" text-anchor="middle">CMSIS-NN</text>')
    size = f'width="660" height="{bottom + 24}"'
    head = f'<svg xmlns="http://www.w3.org/2000/svg" {size} font-family="sans-serif" font-size="13">'
    return "\n".join([head, '<rect width="100%" height="100%" fill="#fff"/>', *marks, "</svg>\n"])


def main():
    parser = argument_parser(__doc__, "a folder with tiny/ and layers/")
    action = parser.add_mutually_exclusive_group()
    action.add_argument("--write", action="store_true")
    action.add_argument("--check", action="store_true")
    arguments = parser.parse_args()
    if arguments.write and not arguments.cases:
        parser.error("--write needs --cases")

    results = measure_all(arguments.cases)
    tables = {"summary": summary(results), "details": details(results)}
    counts = {
        f"{suite.target} {suite.optimize} {name} {key}": count
        for suite, models in results.items()
        for name, (ours, _) in models.items()
        for key, count in ours.items()
    }
    print(tables["summary"] if arguments.check else "\n\n".join(tables.values()))
    if arguments.write:
        page = PAGE.read_text(encoding="utf-8")
        for name, text in tables.items():
            page = re.sub(rf"(<!-- {name} -->\n).*?(<!-- end -->)", rf"\1{text}\n\2", page, flags=re.DOTALL)
        PAGE.write_text(page, encoding="utf-8")
        CHART.write_text(chart(results), encoding="utf-8")
        COUNTS.write_text(json.dumps(counts, indent=1) + "\n")
    if arguments.check:
        recorded = json.loads(COUNTS.read_text())
        if worse := [f"{key}: {recorded[key]:,} -> {n:,}" for key, n in counts.items() if n > recorded[key]]:
            sys.exit("\n".join(["These counts got worse. If that is meant, record them with --write.", *worse]))


if __name__ == "__main__":
    main()
