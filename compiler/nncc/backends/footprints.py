"""The memory that each step of a program reads and writes."""

from dataclasses import replace

from nncc_runtime.ops import RowwiseOp
from nncc_runtime.program import Layer, Place


def byte_span(place: Place) -> range:
    """From its lowest address to just past its highest."""
    span, width = place.layout.span, place.dtype.itemsize
    return range(place.address + span.start * width, place.address + span.stop * width)


def places_read(layer: Layer, call: int) -> list[Place]:
    """Without constants. None is a line buffer."""
    places = list(layer.inputs)
    if layer.band:
        assert isinstance(layer.op, RowwiseOp)
        rows = layer.rows(call)
        places = [part for i, place in enumerate(places) for part in _rows(place, layer.op.rows_read(i, rows))]
        places += layer.outputs if layer.op.accumulates and call else ()
    return [place for place in places if place.memory != "constant" and place.layout.size]


def places_written(layer: Layer, call: int) -> list[Place]:
    """None is a line buffer."""
    places = list(layer.outputs)
    if layer.band and isinstance(layer.op, RowwiseOp) and not layer.op.accumulates:
        places = [part for place in places for part in _rows(place, layer.rows(call))]
    return [place for place in places if place.layout.size]


def _rows(place: Place, rows: range) -> list[Place]:
    runs = [range(row % place.ring, row % place.ring + 1) for row in rows] if place.ring else [rows]
    return [replace(place, layout=place.layout.slice(0, run), ring=0) for run in runs]
