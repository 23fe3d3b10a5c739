"""`nncc inspect`."""

from collections import Counter
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from ..errors import NnccError
from .options import json_option, model_options
from .tables import print_json, print_table

if TYPE_CHECKING:
    import onnx

    from ..backends.report import Report


@click.command("inspect")
@click.argument("model", type=click.Path(path_type=Path))
@model_options
@json_option
def inspect_command(model: Path, as_json: bool, **options: Any) -> None:
    """Show the inputs, outputs and layers of MODEL, or every node that cannot be compiled. Writes nothing.

    \b
    Examples:
      nncc inspect kws.onnx
      nncc inspect detector.onnx --shape image=1,3,96,96
    """
    from ..api import compile
    from ..frontend import load_model
    from ..frontend.nodes import all_nodes

    if as_json:
        print_json(compile(model, **options).report)
        return
    proto = load_model(model)
    counts = Counter(node.op_type for node in all_nodes(proto.graph.node))
    kinds = ", ".join(f"{count} {name if name.isprintable() else repr(name)}" for name, count in counts.most_common())
    click.echo(f"Nodes in {model}: {kinds}\n")
    try:
        report = compile(proto, **options).report
    except NnccError as error:
        _print_declarations(proto.graph)
        raise NnccError(f"{model}: {error}") from error
    _print_report(report)


def _print_declarations(graph: "onnx.GraphProto") -> None:
    from ..frontend.interface import declared_inputs, declared_type

    ports = [("input", x) for x in declared_inputs(graph)] + [("output", x) for x in graph.output]
    print_table(("", "name", "type"), [(kind, repr(x.name), declared_type(x)) for kind, x in ports])
    click.echo()


def _layer_rows(parent: "Report", prefix: str = "") -> list[tuple[str, str, int, int]]:
    """The layers inside a loop or a branch follow it, with their figures for one trip."""
    rows = []
    for x in parent.get("layers", []):
        rows.append((prefix + x["name"], ", ".join(x["outputs"]), x["macs"], x["weight_bytes"]))
        rows += _layer_rows(x, f"{prefix}{x['name']}/")
    return rows


def _print_report(report: "Report") -> None:
    rows = [
        (
            kind,
            repr(port["name"]),
            f"{port['dtype']}[{','.join(map(str, port['shape']))}]",
            f"scale {port['scale']:g}, zero point {port['zero_point']}" if "scale" in port else "",
        )
        for kind in ("input", "output")
        for port in report[f"{kind}s"]
    ]
    print_table(("", "name", "type", ""), rows)
    click.echo()
    layers = _layer_rows(report)
    print_table(
        ("layer", "result", "MACs", "weight bytes"), [*layers, ("total", "", report["macs"], report["weight_bytes"])]
    )
    click.echo(f"\n{report['sparsity']:.1%} of the weights are zero. Every node is supported.")
