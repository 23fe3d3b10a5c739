"""The sizes beyond which a model is refused, before any time or memory is spent on it."""

from collections.abc import Iterable

import onnx

from ..errors import NnccError
from .nodes import FunctionKey, function_key, local_functions, subgraphs

MAX_FILE_BYTES = 2**31 - 1
"""Protocol buffers go no further. The limit holds for a model's external data too, taken together."""
MAX_NODES = 200_000
"""With subgraphs, and with each call of a local function counted as its body."""
MAX_NESTING = 24
"""Of subgraphs and local functions."""
OLDEST_OPSET = 7
"""An older model is read as long as its operators had not changed by then."""
NEWEST_OPSET = 29
"""A newer one is read as long as the `onnx` package knows it, and its operators have not changed since."""


def check_size(model: onnx.ModelProto) -> None:
    functions = local_functions(model)
    sizes: dict[tuple[FunctionKey, int], int] = {}

    def count(nodes: Iterable[onnx.NodeProto], depth: int) -> int:
        if depth > MAX_NESTING:
            raise NnccError(
                f"subgraphs and functions nest more than {MAX_NESTING} deep, or a function calls itself. "
                "Export the model with its functions inlined."
            )
        total = 0
        for node in nodes:
            key = function_key(node)
            if key in functions and (key, depth) not in sizes:
                sizes[key, depth] = count(functions[key].node, depth + 1)
            total += 1 + sizes.get((key, depth), 0) + sum(count(graph.node, depth + 1) for graph in subgraphs(node))
        return total

    if (total := count(model.graph.node, 0)) > MAX_NODES:
        raise NnccError(
            f"the model has {total:,} nodes, and the limit is {MAX_NODES:,}. Export repeated steps as a Loop or a Scan."
        )
