"""Results on the terminal, and in files."""

import json
import re
from collections.abc import Sequence
from pathlib import Path

import click

from ..errors import NnccError

_NUMBER = re.compile(r"-?\d[\d.e+-]*%?|exact")


def write_file(path: Path, content: bytes) -> None:
    try:
        path.write_bytes(content)
    except OSError as error:
        raise NnccError(f"cannot write {path}: {error.strerror}. Choose another file.") from error


def print_json(result: object) -> None:
    click.echo(json.dumps(result, indent=2))


def print_table(headings: Sequence[str], rows: Sequence[Sequence[str | int]]) -> None:
    """Columns of numbers go to the right. Text is never read as markup."""
    from rich.console import Console
    from rich.table import Table
    from rich.text import Text

    table = Table(box=None)
    for index, heading in enumerate(headings):
        numeric = any(isinstance(row[index], int) or _NUMBER.fullmatch(str(row[index])) for row in rows)
        table.add_column(heading, justify="right" if numeric else "left", overflow="fold")
    for row in rows:
        table.add_row(*(Text(f"{cell:,}" if isinstance(cell, int) else cell) for cell in row))
    Console().print(table)
