"""`nncc verify`."""

import math
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from .options import compile_options, json_option
from .tables import print_json, print_table

if TYPE_CHECKING:
    from ..verification import Difference, Verification


@click.command("verify")
@click.argument("model", type=click.Path(path_type=Path))
@click.option("--data", type=click.Path(path_type=Path), help="Samples; with labels `y`, accuracy is shown too.")
@click.option(
    "--on",
    type=click.Choice(["reference", "host", "emulator"]),
    help="Where the C runs; `reference` leaves it out.  [default: emulator if the target has a core, else host]",
)
@click.option("--samples", default=4, show_default=True, help="How many samples to compare the layers on.")
@compile_options
@json_option
def verify_command(model: Path, as_json: bool, **options: Any) -> None:
    """Check each compiled layer of MODEL against ONNX, and its C against its reference.

    The exit status is 1 if a layer differs. Nothing is written.

    \b
    Examples:
      nncc verify kws.onnx
      nncc verify kws.onnx --target cortex-m4 --data labelled.npz
    """
    from ..verification import verify

    result = verify(model, **options)
    if as_json:
        print_json(result.as_json())
    else:
        _print(result)
    if not result.passed:
        raise click.ClickException(f"{model}: {result.mismatch}.")


def _print(result: "Verification") -> None:
    click.echo(f"Each layer against ONNX, and its C against the reference, on {result.samples} samples\n")
    rows = []
    for layer in result.layers:
        passed = all(x.passed for x in (layer.onnx, layer.c) if x)
        c_error = f"{layer.c.largest_error:.3g}" if layer.c else "-"
        verdict = "may drift" if layer.onnx and layer.onnx.allowed_error == math.inf else "ok"
        rows.append((layer.name, *_cells(layer.onnx), c_error, verdict if passed else "DIFFERS"))
    print_table(("layer", "largest error", "SNR, dB", "cosine", "C's error", ""), rows)
    click.echo("\nEnd to end against ONNX, where rounding adds up\n")
    rows_by_output = [(repr(name), *_cells(x)) for name, x in result.outputs.items()]
    print_table(("output", "largest error", "SNR, dB", "cosine"), rows_by_output)
    if accuracy := result.accuracy:
        click.echo(f"\nTop-1 on {accuracy.samples:,} samples: {accuracy.before:.2%} before, {accuracy.after:.2%} after")
    if result.passed:
        where = "The C was not run." if result.on == "reference" else f"The C ran on the {result.on}."
        click.echo(f"\nPASS: no layer differs. {where}")


def _cells(x: "Difference | None") -> tuple[str, str, str]:
    if x is None:
        return "-", "-", "-"
    return f"{x.largest_error:.3g}", "exact" if x.snr_db == math.inf else f"{x.snr_db:.1f}", f"{x.cosine:.6f}"
