"""`nncc targets`."""

import click

from .tables import print_table


@click.command("targets")
def targets_command() -> None:
    """List the built-in targets."""
    from nncc_targets import built_in_targets

    print_table(("target", "description"), [(x.name, x.description) for x in built_in_targets().values()])
