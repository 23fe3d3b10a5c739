"""The IR: a list of primitives over dense tensors, which they read through strided views."""

from .builder import Builder
from .graph import Graph, Node, State, Tally, Tensor, Terminal, View
from .interpreter import interpret
from .printer import format_graph
from .verifier import verify

__all__ = [
    "Builder",
    "Graph",
    "Node",
    "State",
    "Tally",
    "Tensor",
    "Terminal",
    "View",
    "format_graph",
    "interpret",
    "verify",
]
