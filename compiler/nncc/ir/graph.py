"""The data of the IR."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from nncc_runtime.layout import Layout
from nncc_runtime.ops import Control, Op
from nncc_runtime.ops.control import Runner, Signature
from nncc_runtime.types import Array, DType, Shape, TensorType

from .history import History


@dataclass(eq=False)
class Tensor:
    """Dense, row-major storage that is written once: by one node, by the caller, or at compile time."""

    type: TensorType
    data: Array | None = None
    """The elements of a constant, flat."""
    scale: Array | None = None
    """Of a dequantised constant: for each element, the step that it is a whole multiple of. Flat."""

    @property
    def view(self) -> "View":
        return View(self, Layout.dense(self.type.shape))


@dataclass(frozen=True)
class View:
    tensor: Tensor
    layout: Layout

    @property
    def shape(self) -> Shape:
        return self.layout.shape

    @property
    def rank(self) -> int:
        return len(self.layout.shape)

    @property
    def dtype(self) -> DType:
        return self.tensor.type.dtype

    @property
    def type(self) -> TensorType:
        return TensorType(self.dtype, self.shape)

    @property
    def is_whole(self) -> bool:
        """Whether it reads all of its tensor, in the order that it is stored, though maybe in another shape."""
        return self.layout.is_dense and self.layout.size == self.tensor.type.size

    @property
    def data(self) -> Array | None:
        """The elements, if they are known at compile time."""
        if self.layout.size == 0:
            return np.empty(self.shape, self.dtype)
        return None if self.tensor.data is None else self.layout.on(self.tensor.data)

    @property
    def scale(self) -> Array | None:
        return None if self.tensor.scale is None else self.layout.on(self.tensor.scale)

    @property
    def distinct(self) -> "View":
        """With one element left of each axis that only repeats."""
        shape = tuple(size if stride else min(size, 1) for size, stride in zip(self.shape, self.layout.strides))
        return replace(self, layout=replace(self.layout, shape=shape))

    def transpose(self, order: Sequence[int]) -> "View":
        return replace(self, layout=self.layout.transpose(order))

    def slice(self, axis: int, indices: range) -> "View":
        return replace(self, layout=self.layout.slice(axis, indices))

    def broadcast(self, shape: Sequence[int]) -> "View":
        return replace(self, layout=self.layout.broadcast(shape))

    def through(self, source: "View") -> "View | None":
        """This view, given that its tensor is a copy of `source`, as a view of the original; None if there is none."""
        layout = self.layout.through(source.layout)
        return View(source.tensor, layout) if layout else None

    def through_all(self, sources: Sequence["View"]) -> "list[View] | None":
        """Given that its tensor is a map of `sources`, the views of those that give its elements; None if one lacks."""
        views = [through for source in sources if (through := self.through(source))]
        return views if len(views) == len(sources) else None


@dataclass(eq=False)
class Node:
    op: Op
    inputs: tuple[View, ...]
    outputs: tuple[Tensor, ...]
    origins: tuple[str, ...] = ()
    """The ONNX nodes that it stands for."""

    @property
    def output(self) -> Tensor:
        (only,) = self.outputs
        return only

    @property
    def bodies(self) -> list["Graph"]:
        """Those of a loop or a branch."""
        return [body for body in self.op.bodies if isinstance(body, Graph)] if isinstance(self.op, Control) else []


@dataclass
class Terminal:
    """An input or an output of the model: a whole view, and of a constant never."""

    name: str
    view: View
    scale: float | None = None
    zero_point: int | None = None


@dataclass
class State:
    """A tensor that starts as zeros, and takes the value of `next` when a run ends."""

    name: str
    current: Tensor
    next: View

    @property
    def changes(self) -> bool:
        return self.next != self.current.view


@dataclass(frozen=True)
class Tally:
    """A model's own size, with all that is inside its loops and branches."""

    layers: int
    weight_bytes: int


@dataclass(eq=False)
class Graph:
    inputs: list[Terminal] = field(default_factory=list)
    outputs: list[Terminal] = field(default_factory=list)
    states: list[State] = field(default_factory=list)
    nodes: list[Node] = field(default_factory=list)
    """Each after those that it reads from."""
    history: History = field(default_factory=History)
    tally: Tally | None = None
    """None until the passes have taken it."""

    @property
    def arguments(self) -> list[Tensor]:
        """The tensors that hold values when a run starts."""
        return [terminal.view.tensor for terminal in self.inputs] + [state.current for state in self.states]

    @property
    def results(self) -> list[View]:
        """The views that must hold values when a run ends."""
        return [terminal.view for terminal in self.outputs] + [state.next for state in self.states]

    def walk(self) -> Iterator["Graph"]:
        """This graph, then every body inside it. Each may be changed before the next is asked for."""
        yield self
        for node in self.nodes:
            for body in node.bodies:
                yield from body.walk()

    def all_nodes(self) -> Iterator[Node]:
        """With those inside bodies."""
        return (node for graph in self.walk() for node in graph.nodes)

    def readers(self) -> defaultdict[Tensor, list[Node]]:
        """The nodes that read each tensor, in order and each once."""
        readers = defaultdict(list)
        for node in self.nodes:
            for tensor in dict.fromkeys(view.tensor for view in node.inputs):
                readers[tensor].append(node)
        return readers

    def read_counts(self) -> Counter[Tensor]:
        """How many inputs of nodes, and results of the graph, are views of each tensor."""
        views = (*(view for node in self.nodes for view in node.inputs), *self.results)
        return Counter(view.tensor for view in views)

    def needed_by(self, views: Sequence[View]) -> set[Tensor]:
        """The tensors that `views` depend on, in the same run or, through the states, in a later one."""
        sources = {tensor: node.inputs for node in self.nodes for tensor in node.outputs}
        sources.update((state.current, (state.next,)) for state in self.states)
        needed: set[Tensor] = set()
        pending = [view.tensor for view in views]
        while pending:
            if (tensor := pending.pop()) not in needed:
                needed.add(tensor)
                pending += [view.tensor for view in sources.get(tensor, ())]
        return needed

    @property
    def signature(self) -> Signature:
        inputs, outputs = (tuple(x.view.type for x in terminals) for terminals in (self.inputs, self.outputs))
        return Signature(inputs, outputs, tuple(state.current.type for state in self.states))

    @property
    def macs(self) -> int:
        return sum(node.op.macs(*(x.type for x in node.inputs)) for node in self.nodes)

    def runner(self) -> Runner:
        from .interpreter import interpret  # It imports this module.

        return lambda arguments: interpret(self, arguments)
