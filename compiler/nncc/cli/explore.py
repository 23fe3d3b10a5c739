"""`nncc explore`."""

from pathlib import Path
from typing import Any

import click
from click.core import ParameterSource

from ..errors import NnccError
from .options import assignments, compile_options, size
from .tables import print_table, write_file


def _value(text: str) -> Any:
    if text in ("true", "false"):
        return text == "true"
    return float(text) if "." in text and text[-1].isdigit() else size(text)


def _check_destinations(table: Path, plot: Path, *inputs: Path | None) -> None:
    """Nobody names the plot, so it replaces only an earlier plot."""
    from nncc_runtime.data import DataError, check_destination

    from ..exploration import PLOT_AXIS

    try:
        check_destination("-o", table, ".csv", *inputs)
        if plot.exists() and PLOT_AXIS.encode() not in plot.read_bytes():
            raise NnccError(
                f"{plot} exists, and nncc explore did not write it. Move it, or choose another name with -o."
            )
    except OSError as error:
        raise NnccError(f"cannot write {plot}: {error.strerror}. Choose another name with -o.") from error
    except DataError as error:
        raise NnccError(str(error)) from error


@click.command("explore")
@click.argument("model", type=click.Path(path_type=Path))
@assignments(
    "--set",
    "pes=16,32,64",
    lambda text: [_value(item.strip()) for item in text.split(",")],
    "Values to try for a field of the target's [hardware] table.",
)
@click.option("--data", type=click.Path(path_type=Path), help="Samples to run.  [default: seeded random ones]")
@click.option("--samples", default=4, show_default=True, help="How many samples to run for each combination.")
@click.option("-o", "--output", type=click.Path(path_type=Path), help="The CSV file.  [default: MODEL_explore.csv]")
@compile_options
def explore_command(model: Path, set: dict[str, list[Any]], output: Path | None, **options: Any) -> None:
    """Compile and run MODEL on the accelerator for every combination of the values given with --set.

    It writes a CSV file, and beside it an SVG plot of cycles and energy against on-chip memory. The target is npu
    unless another is given.

    \b
    Examples:
      nncc explore kws.onnx --set pes=16,32,64 --set feature_bytes=16K,32K --data samples.npz
      nncc explore kws.onnx --set zero_skipping=true,false
    """

    from ..exploration import explore

    if click.get_current_context().get_parameter_source("target") == ParameterSource.DEFAULT:
        del options["target"]
    output = output or Path(f"{model.stem}_explore.csv")
    if output.suffix.lower() != ".csv":
        raise click.BadParameter("name a .csv file; the plot gets the same name with .svg", param_hint="-o")
    plot = output.with_suffix(".svg")
    _check_destinations(output, plot, model, options["data"], options.get("calibration"))
    result = explore(model, set, **options)
    write_file(output, result.csv().encode())
    write_file(plot, result.svg())

    rows = [
        (x.label, x.on_chip_bytes, round(x.counters["cycles"]), f"{x.counters['energy_pj'] / 1e6:.2f}")
        for x in result.points
        if x.counters
    ]
    print_table(("hardware", "on-chip bytes", "cycles", "energy, uJ"), rows)
    for point in result.points:
        if point.error:
            click.echo(f"{point.label}: {point.error}")
    click.echo(f"\nThese are a model's estimates for one inference. Wrote {output} and {plot}.")
