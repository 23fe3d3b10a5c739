"""The commands, a thin layer over the Python API. Each imports the compiler only when it runs."""

import signal
from typing import Any

import click

from .. import progress
from ..errors import NnccError
from ..version import __version__
from .compile import compile_command
from .explore import explore_command
from .inspect import inspect_command
from .ops import ops_command
from .run import run_command
from .targets import targets_command
from .verify import verify_command


class _Commands(click.Group):
    def invoke(self, ctx: click.Context) -> Any:
        # As Ctrl-C does, so that a half-written folder is put back.
        earlier = signal.signal(signal.SIGTERM, signal.default_int_handler)
        try:
            with progress.showing():
                return super().invoke(ctx)
        except NnccError as error:
            raise click.ClickException(str(error)) from error
        finally:
            signal.signal(signal.SIGTERM, earlier)


@click.group(cls=_Commands, context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100})
@click.version_option(__version__, prog_name="nncc")
def main() -> None:
    """Compile ONNX models to C for microcontrollers.

    \b
    Examples:
      nncc inspect kws.onnx
      nncc compile kws.onnx --target cortex-m4
      nncc verify kws.onnx --target cortex-m4
      nncc run kws_c --on emulator
    """


for _command in (
    compile_command,
    explore_command,
    inspect_command,
    ops_command,
    run_command,
    targets_command,
    verify_command,
):
    main.add_command(_command)
