"""The options that every command which compiles takes, named as the fields of `Options`."""

import re
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar, get_args

import click

from ..options import Allocator, Goal, Project, Quantize, RoutingMode, WeightFormat

Command = TypeVar("Command", bound=Callable[..., Any])


def size(text: str) -> int:
    found = re.fullmatch(r"(\d+(?:\.\d+)?)\s*(?:([KMG])i?)?B?", text.strip(), re.IGNORECASE)
    if not found:
        raise ValueError(f"{text!r} is not a size. Write it as 20000, 64K or 8M.")
    return int(float(found[1]) * 1024 ** " KMG".index((found[2] or " ").upper()))


def _numbers(text: str) -> Any:
    values = [int(item) if re.fullmatch(r"\s*[-+]?\d+\s*", item) else float(item) for item in text.split(",")]
    return values if len(values) > 1 else values[0]


def assignments(name: str, example: str, parse: Callable[[str], Any], help: str) -> Callable[[Command], Command]:
    """An option that may be repeated, and becomes a dictionary."""

    def collect(context: click.Context, parameter: click.Parameter, texts: tuple[str, ...]) -> dict[str, Any]:
        try:
            return {key: parse(value) for key, value in (text.rsplit("=", 1) for text in texts)}
        except ValueError as error:
            raise click.BadParameter(f"write it like {name} {example}") from error

    return click.option(name, metavar=example, multiple=True, callback=collect, help=help)


def _together(*options: Callable[[Any], Any]) -> Callable[[Command], Command]:
    def decorate(command: Command) -> Command:
        for option in reversed(options):
            command = option(command)
        return command

    return decorate


json_option = click.option("--json", "as_json", is_flag=True, help="Print the result as JSON.")

model_options = _together(
    assignments("--shape", "x=1,3,96,96", lambda text: [int(n) for n in text.split(",") if n], "Fix an input's shape."),
    assignments("--const", "sr=16000", _numbers, "Make an input a constant."),
    assignments("--state", "IN=OUT", str, "Keep an output as an input of the next run."),
)

compile_options = _together(
    click.option("--name", help="The prefix of every file, symbol and macro.  [default: the file's stem]"),
    click.option("--target", default="portable", show_default=True, help="One of `nncc targets`, or a .toml file."),
    click.option("--project", type=click.Choice(get_args(Project)), help="Also write a project for this system."),
    click.option(
        "--optimize", type=click.Choice(get_args(Goal)), default="balanced", show_default=True, help="What to favour."
    ),
    click.option(
        "--allocator",
        type=click.Choice(get_args(Allocator)),
        default="auto",
        show_default=True,
        help="How to place tensors.",
    ),
    click.option(
        "--weight-format",
        type=click.Choice(get_args(WeightFormat)),
        default="auto",
        show_default=True,
        help="How to store weights. `index` is `list` with the kernels that skip zero activations.",
    ),
    click.option("--ram", type=size, help="A budget for the arena and the stack, such as 64K."),
    click.option("--flash", type=size, help="A budget for code and weights, such as 256K."),
    click.option("--external-ram", type=size, help="Slow memory to spill to if --ram cannot be met."),
    click.option("--quantize", type=click.Choice(get_args(Quantize)), help="Quantise the model. Needs --calibration."),
    click.option("--int8-io", is_flag=True, help="With --quantize, make the float inputs and outputs int8 too."),
    click.option("--prune", metavar="0.8", help="Prune this share of the weights; or 2:4, channels:0.25, 1x4:0.8."),
    click.option(
        "--routing",
        type=click.Choice(get_args(RoutingMode)),
        default="exact",
        show_default=True,
        help="How to route between capsules. `approximate` skips those that disagree with their output.",
    ),
    click.option(
        "--routing-threshold", type=float, help="The least cosine that is not skipped.  [default: calibrated, or 0.7]"
    ),
    click.option("--calibration", type=click.Path(path_type=Path), help="Typical inputs, for the lossy options."),
    model_options,
)
