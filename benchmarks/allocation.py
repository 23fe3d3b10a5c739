"""Packs buffer sets, such as MiniMalloc's (github.com/google/minimalloc), and prints height against capacity.

Each set is a CSV file with the columns lower, upper (a half-open lifetime) and size.
"""

import csv
import time
from pathlib import Path
from statistics import mean

import click

from nncc.planner.packing import Buffer, lower_bound, pack


def read_buffers(path: Path) -> list[Buffer]:
    with path.open(newline="", encoding="utf-8") as file:
        return [Buffer(int(row["size"]), int(row["lower"]), int(row["upper"]), 1) for row in csv.DictReader(file)]


@click.command(help=__doc__)
@click.argument("folder", type=click.Path(exists=True, file_okay=False, path_type=Path))
@click.option("--capacity", default=1 << 20, show_default=True, help="The bytes that each set is known to fit in.")
@click.option("--effort", default=3000, show_default=True, help="The packer's search effort.")
def main(folder: Path, capacity: int, effort: int) -> None:
    paths = sorted(folder.glob("*.csv"))
    if not paths:
        raise click.UsageError(f"{folder} holds no .csv file")
    ratios = []
    click.echo(f"{'set':8} {'buffers':>8} {'bound':>9} {'height':>9} {'/capacity':>9} {'seconds':>8}")
    for path in paths:
        buffers = read_buffers(path)
        began = time.perf_counter()
        offsets = pack(buffers, effort=effort, enough=capacity)
        seconds = time.perf_counter() - began
        height = max(offset + buffer.size for offset, buffer in zip(offsets, buffers))
        ratios.append(height / capacity)
        click.echo(
            f"{path.stem:8} {len(buffers):8} {lower_bound(buffers):9} {height:9} {ratios[-1]:9.3f} {seconds:8.2f}"
        )
    click.echo(f"mean height / capacity: {mean(ratios):.3f}")


if __name__ == "__main__":
    main()
