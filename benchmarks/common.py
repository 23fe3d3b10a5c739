"""What the benchmarks share. Importing it also lets them import the tests' `support` package."""

import argparse
import sys
from pathlib import Path

ROOT = Path(__file__).parent.parent
MODELS = ROOT / "models"

sys.path.insert(0, str(ROOT / "tests"))


def argument_parser(description, cases=None):
    """`cases` is the help of the option --cases, for a benchmark that takes it."""
    parser = argparse.ArgumentParser(description=description, formatter_class=argparse.RawDescriptionHelpFormatter)
    if cases:
        parser.add_argument("--cases", type=Path, help=cases)
    return parser


def case_models(cases, pattern):
    """By its name, the model of each case that matches. There are none without a folder."""
    return {path.parent.name: path for path in sorted(cases.glob(f"{pattern}/model.onnx"))} if cases else {}


def _table_lines(headings, rows):
    yield f"| {' | '.join(headings)} |\n|{'---|' * len(headings)}"
    for row in rows:
        yield f"| {' | '.join(cell if isinstance(cell, str) else f'{cell:,.0f}' for cell in row)} |"


def markdown_table(headings, rows):
    """Numbers are rounded."""
    return "\n".join(_table_lines(headings, rows))


def print_table(headings, rows):
    """As `markdown_table`, each row as soon as it is measured."""
    for line in _table_lines(headings, rows):
        print(line, flush=True)
