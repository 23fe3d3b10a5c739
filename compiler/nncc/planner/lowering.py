"""Turns a graph into workloads, in which the states' next values are written like any other tensor."""

from dataclasses import replace

from nncc.ir import Builder, Graph, Tensor, View
from nncc_runtime.layout import Layout
from nncc_runtime.ops import Elementwise

from .concatenation import copy_task, tasks_writing_in_place
from .ordering import ordered_for_memory
from .workload import Task, Workload


def plain_workload(graph: Graph) -> Workload:
    """A task for each node, in the given order."""
    graph = _with_states_set_aside(graph)
    return _with_states_written(graph, list(map(Task.of, graph.nodes)))


def workloads(graph: Graph) -> list[Workload]:
    """The ways to run a graph that are worth searching, the fastest first."""
    graph = ordered_for_memory(_with_states_set_aside(graph))
    fast, lean = (tasks_writing_in_place(graph, eager=eager) for eager in (True, False))
    differ = [task.outputs for task in fast] != [task.outputs for task in lean]
    return [_with_states_written(graph, tasks) for tasks in [fast, lean][: 1 + differ]]


def _with_states_set_aside(graph: Graph) -> Graph:
    """Copies each state that a result still reads after the states have changed."""
    currents = {state.current for state in graph.states}
    builder = Builder(list(graph.nodes))
    outputs = [replace(x, view=builder.copy(x.view)) if x.view.tensor in currents else x for x in graph.outputs]
    states = [
        replace(x, next=builder.copy(x.next)) if x.next.tensor in currents and x.changes else x for x in graph.states
    ]
    return replace(graph, outputs=outputs, states=states, nodes=builder.nodes)


def _with_many_rows(task: Task) -> Task:
    """A map loses its leading axes of one element, such as a batch's, or it could not be computed in bands."""
    if not isinstance(task.op, Elementwise):
        return task
    shape = task.outputs[0].shape
    first = next((axis for axis, size in enumerate(shape[:-1]) if size != 1), 0)
    inputs, outputs = (
        tuple(View(x.tensor, Layout(x.shape[first:], x.layout.strides[first:], x.layout.offset)) for x in views)
        for views in (task.inputs, task.outputs)
    )
    return replace(task, inputs=inputs, outputs=outputs) if first else task


def _with_states_written(graph: Graph, tasks: list[Task]) -> Workload:
    """A next value goes straight over its state if nothing needs the state any more. Others are copied at the end."""
    tasks = list(map(_with_many_rows, tasks))
    before = Workload(graph, tasks, [])
    next_states: list[Tensor] = []
    copies = []
    for state in graph.states:
        value = state.next.tensor
        born = before.lives[value].born if value in before.lives else -1
        last_read = max(before.readers[state.current], default=-1)
        in_time = born > last_read or (born == last_read >= 0 and tasks[born].may_overwrite(state.current))
        if state.changes and not (in_time and state.next.is_whole and value not in next_states):
            value = Tensor(state.current.type)
            source, result = (x if x.rank else x.broadcast((1,)) for x in (state.next, value.view))
            copies += [copy_task(source, result)] if value.type.size else []
        next_states.append(value)
    return Workload(graph, tasks + copies, next_states) if graph.states else before
