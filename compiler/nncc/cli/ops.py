"""`nncc ops`."""

import click

from .tables import print_table


@click.command("ops")
@click.option("--markdown", is_flag=True, help="Print the table as the manual has it.")
def ops_command(markdown: bool) -> None:
    """List the supported ONNX operators, and their limits."""
    from ..frontend import operator_table

    rows = [(domain, ", ".join(names), notes) for domain, names, notes in operator_table()]
    if markdown:
        lines = [("Domain", "Operators", "Notes"), ("---",) * 3, *rows]
        click.echo("\n".join(f"| {' | '.join(cells)} |" for cells in lines))
    else:
        print_table(("domain", "operators", "notes"), rows)
