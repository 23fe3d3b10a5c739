"""The table of ONNX operators. Each is a function: inputs by position, attributes by keyword with their defaults."""

from collections.abc import Callable, Sequence
from typing import TypeVar

from ..errors import UnsupportedError
from ..ir import Builder, Node, View

Lowering = Callable[..., View | Sequence[View]]
OPERATORS: dict[str, Lowering] = {}
F = TypeVar("F", bound=Lowering)


class Context(Builder):
    """A builder that knows which ONNX node it is lowering."""

    def __init__(self, nodes: list[Node], origin: str, opset: int, output_count: int) -> None:
        super().__init__(nodes, (origin,))
        self.opset = opset
        self.output_count = output_count


def operator(*names: str) -> Callable[[F], F]:
    def register(lowering: F) -> F:
        OPERATORS.update(dict.fromkeys(names, lowering))
        return lowering

    return register


def integers(x: View, role: str) -> list[int]:
    """The values of an input that decides a shape."""
    if x.data is None:
        raise UnsupportedError(f"its {role} must be known at compile time")
    return [int(value) for value in x.data.flat]
