"""`nncc run`."""

import json
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from .. import progress
from ..errors import NnccError
from .options import json_option
from .tables import print_json, print_table, write_file

if TYPE_CHECKING:
    from ..runners import Profile


@click.command("run")
@click.argument("folder", type=click.Path(path_type=Path))
@click.argument("inputs", type=click.Path(path_type=Path), required=False)
@click.option(
    "--on",
    type=click.Choice(["reference", "host", "emulator"]),
    default="reference",
    show_default=True,
    help="Where to run it.",
)
@click.option("-o", "--output", type=click.Path(path_type=Path), help="An .npz file to write the outputs to.")
@click.option("--counters", type=click.Path(path_type=Path), help="A .json file for the accelerator's counters.")
@click.option("--trace", type=click.Path(path_type=Path), help="A .json file for its timeline, which Perfetto opens.")
@json_option
def run_command(
    folder: Path,
    inputs: Path | None,
    on: str,
    output: Path | None,
    counters: Path | None,
    trace: Path | None,
    as_json: bool,
) -> None:
    """Run a compiled FOLDER on the samples in INPUTS, or on seeded random ones.

    \b
    Examples:
      nncc run kws_c samples.npz -o scores.npz
      nncc run kws_c --on emulator
      nncc run kws_c samples.npz --trace timeline.json
    """
    import numpy as np

    from nncc_runtime.data import DataError, check_destination, random_samples, read_samples, write_samples

    from .. import runners
    from ..runners.folder import CompiledFolder

    model = CompiledFolder.read(folder)
    if (counters or trace) and not model.hardware:
        raise NnccError(
            f"--counters and --trace follow an accelerator, and {folder} has none. Compile with --target npu."
        )
    specs = model.inputs
    try:
        check_destination("-o", output, ".npz", inputs, *model.files)
        check_destination("--counters", counters, ".json", inputs, output, *model.files)
        check_destination("--trace", trace, ".json", inputs, output, counters, *model.files)
        samples = read_samples(inputs, specs) if inputs else random_samples(specs)
        with progress.stage(f"Running on the {on}"):
            run = getattr(runners, f"run_on_{on}")(folder, samples)
        if output:
            write_samples(output, run.outputs)
    except DataError as error:
        raise NnccError(str(error)) from error

    counted = run.accelerator and run.accelerator.counters()
    if counters:
        write_file(counters, json.dumps(counted, indent=2).encode())
    if trace:
        write_file(trace, json.dumps(run.accelerator.trace()).encode())
    if as_json:
        outputs = {name: np.ma.masked_invalid(y).tolist() for name, y in run.outputs.items()}
        print_json({"outputs": outputs, "profile": run.profile and asdict(run.profile), "counters": counted})
        return
    for name, values in run.outputs.items():
        shown = np.array2string(values[0].ravel(), precision=4, suppress_small=True, threshold=24, max_line_width=100)
        click.echo(f"{name!r}: {values.dtype}{list(values.shape[1:])}, sample 1 of {len(values)}\n{shown}")
    if run.profile:
        _print_profile(run.profile)
    if counted:
        _print_counters(counted)


def _print_counters(counters: dict[str, Any]) -> None:
    def row(name: str, x: dict[str, Any]) -> tuple[str | int, ...]:
        stall = max((key for key in x if key.startswith("stall_")), key=x.__getitem__)
        cause = stall.removeprefix("stall_").replace("_", " ") if x[stall] else ""
        return name, round(x["cycles"]), f"{x['pe_utilisation']:.0%}", f"{x['energy_pj'] / 1e6:.3f}", cause

    click.echo()
    rows = [*(row(layer["name"], layer) for layer in counters["layers"]), row("total", counters)]
    print_table(("layer", "cycles", "PEs busy", "energy, uJ", "longest stall"), rows)
    click.echo("\nThese are the accelerator model's means for one inference, with the weights loaded cold.")


def _print_profile(profile: "Profile") -> None:
    click.echo()
    rows = [(x.name, x.instructions, x.cycles, f"{x.cycles / profile.cycles:.1%}") for x in profile.layers]
    print_table(
        ("layer", "instructions", "cycles", "share"), [*rows, ("total", profile.instructions, profile.cycles, "")]
    )
    click.echo(f"\nCycles are an estimate for one inference on {profile.core}, built with {profile.compiler}.")
    click.echo(f"It takes {profile.flash_bytes:,} bytes of flash, and used {profile.stack_bytes:,} bytes of stack.")
