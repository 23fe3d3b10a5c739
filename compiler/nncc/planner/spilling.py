"""Rewrites tasks to work on tiles, with transfers between the tiles and the tensors in external memory."""

from collections.abc import Collection
from dataclasses import replace

from nncc.ir import Tensor, View
from nncc_runtime.layout import Layout
from nncc_runtime.ops import Transfer
from nncc_runtime.types import TensorType

from .workload import Task, Workload, common_cut

LOAD, STORE = Transfer(is_store=False), Transfer(is_store=True)


def with_transfers(workload: Workload, span: range, external: Collection[Tensor]) -> list[Task] | None:
    """None if a task would read a tensor that is partly in a tile and partly outside."""
    original = workload.tasks[span.start : span.stop]
    twins: dict[Tensor, Tensor] = {}
    for tensor in external:
        writers = workload.writers[tensor]
        inside = [position for position in writers if position in span]
        if inside and any(inside[0] < position < span.stop for position in workload.readers[tensor]):
            if inside != writers:
                return None
            twins[tensor] = Tensor(tensor.type)

    tasks: list[Task] = []
    loaded: dict[View, View] = {}
    for position, task in zip(span, original):
        stores = []

        def near(view: View) -> View:
            return View(twins[view.tensor], view.layout) if view.tensor in twins else view

        inputs, outputs = list(map(near, task.inputs)), list(map(near, task.outputs))
        for i, view in enumerate(inputs):
            if view.tensor in external and view not in loaded:
                far, tile, loaded[view] = _tile(view)
                tasks.append(Task(LOAD, (far,), (tile,), task.origins))
            inputs[i] = loaded.get(view, view)
        for i, view in enumerate(outputs):
            if view.tensor in external:
                outputs[i] = Tensor(view.type).view
                stores.append(Task(STORE, (outputs[i],), (view,), task.origins))
        for tensor in task.writes:
            if tensor in twins and workload.writers[tensor][-1] == position:
                rows = common_cut(tensor, original) or 1
                whole = View(tensor, Layout.dense((rows, tensor.type.size // rows)))
                stores.append(Task(STORE, (near(whole),), (whole,), task.origins))
        unchanged = (*inputs, *outputs) == (*task.inputs, *task.outputs)
        tasks += [task if unchanged else replace(task, inputs=tuple(inputs), outputs=tuple(outputs)), *stores]
    return tasks


def _tile(view: View) -> tuple[View, View, View]:
    """What to load, the tile that it goes to, and `view` as it then lies in the tile.

    Within a row the tile keeps the order of the original, so that each copy is as long as it can be.
    """
    shape, strides = view.shape or (1,), view.layout.strides or (0,)
    axes = [0, *sorted(range(1, len(shape)), key=lambda axis: -abs(strides[axis]))]
    distinct = tuple(shape[axis] if strides[axis] else 1 for axis in axes)
    far = View(view.tensor, Layout(distinct, tuple(strides[axis] for axis in axes), view.layout.offset))
    tile = Tensor(TensorType(view.dtype, distinct)).view
    steps = tuple(tile.layout.strides[axes.index(axis)] for axis in range(view.rank))
    return far, tile, View(tile.tensor, Layout(view.shape, steps))
