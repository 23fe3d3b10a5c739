"""`nncc compile`."""

import shlex
from pathlib import Path
from typing import Any

import click

from .options import compile_options, json_option
from .tables import print_json, print_table

LARGEST_LAYERS = 5


@click.command("compile")
@click.argument("model", type=click.Path(path_type=Path))
@click.option("-o", "--output", type=click.Path(path_type=Path), help="The folder to write.  [default: NAME_c]")
@compile_options
@click.option("--save-onnx", type=click.Path(path_type=Path), help="Also write the quantised or pruned model as ONNX.")
@click.option("--dump-ir", is_flag=True, help="Print the optimised IR.")
@json_option
def compile_command(
    model: Path, output: Path | None, save_onnx: Path | None, dump_ir: bool, as_json: bool, **options: Any
) -> None:
    """Write C, a Python reference and a report for MODEL, an ONNX file.

    \b
    Examples:
      nncc compile kws.onnx
      nncc compile kws.onnx --target cortex-m4 --ram 32K -o firmware/kws
      nncc compile kws.onnx --quantize int8 --prune 0.8 --calibration samples.npz
    """
    from ..api import compile

    compiled = compile(model, **options)
    report = compiled.report
    folder = output or Path(f"{report['name']}_c")
    if save_onnx:
        compiled.save_onnx(save_onnx)
    compiled.save(folder)
    if dump_ir:
        click.echo(compiled.ir, err=as_json)
    if as_json:
        print_json({"folder": str(folder), **report})
        return

    arena, stack = report["arena_bytes"], report["stack_bytes"]
    click.echo(f"Compiled {model} for {report['target']} into {folder}\n")
    click.echo(f"  flash  about {report['flash_bytes']:,} bytes, of which {report['weight_bytes']:,} are weights")
    click.echo(f"  RAM    {arena + stack:,} bytes: an arena of {arena:,}, and a stack of at most {stack:,}")
    if report["external_bytes"]:
        external, moved = report["external_bytes"], report["moved_bytes"]
        click.echo(f"         and {external:,} bytes of external memory, with {moved:,} bytes moved in each run")
    click.echo(f"  time   about {report['cycles']:,} cycles, for {report['macs']:,} multiply-accumulates\n")
    largest = sorted(report["layers"], key=lambda layer: -layer["cycles"])[:LARGEST_LAYERS]
    rows = [(x["name"], ", ".join(x["outputs"]), x["macs"], x["weight_bytes"], x["cycles"]) for x in largest]
    print_table(("largest layers", "result", "MACs", "weight bytes", "cycles"), rows)
    if compression := report.get("compression"):
        _print_compression(compression, report["sparsity"])
    click.echo(f"\nNext: nncc run {shlex.quote(str(folder))} --on {'emulator' if report['core'] else 'host'}")


def _print_compression(facts: dict[str, Any], sparsity: float) -> None:
    click.echo()
    if facts["prune"]:
        click.echo(f"Pruned: {sparsity:.1%} of the weights are zero or removed.")
    if facts["quantize"]:
        names = ", ".join(map(ascii, facts["float_layers"]))
        click.echo(
            f"Quantised, except for what stayed float: {names}." if names else "Quantised: no layer stayed float."
        )
    for routing in facts["routing"]:
        click.echo(f"Routing is approximate, with a threshold of {routing['threshold']:g}.")
        if "read_share" in routing:
            click.echo(
                f"On the calibration data it reads {routing['read_share']:.0%} of what exact routing does, "
                f"and changes {routing['changed_predictions']:.1%} of the predictions."
            )
    click.echo(f"Note: {facts['accuracy']}")
