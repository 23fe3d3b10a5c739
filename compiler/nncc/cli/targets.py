"""`nncc targets`."""

import click

from .options import json_option
from .tables import print_json, print_table


@click.command("targets")
@json_option
def targets_command(as_json: bool) -> None:
    """List the built-in targets. With --json, every key that a .toml file of your own may set."""
    from nncc_targets import built_in_targets
    from nncc_targets.settings import as_table

    if as_json:
        print_json(list(map(as_table, built_in_targets().values())))
    else:
        print_table(("target", "description"), [(x.name, x.description) for x in built_in_targets().values()])
