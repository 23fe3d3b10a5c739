"""The IR as text."""

import json

from .graph import Graph, Tensor, View


def format_graph(graph: Graph) -> str:
    """One line a node. A view that is not its whole tensor shows as `%tensor[size:stride,...]+offset`."""
    numbers: dict[Tensor, int] = {}

    def name(tensor: Tensor) -> str:
        return f"%{numbers.setdefault(tensor, len(numbers))}" if tensor.data is None else "constant"

    def operand(view: View) -> str:
        if view.is_whole:
            return name(view.tensor)
        axes = ",".join(f"{size}:{stride}" for size, stride in zip(view.shape, view.layout.strides))
        return f"{name(view.tensor)}[{axes}]" + (f"+{view.layout.offset}" if view.layout.offset else "")

    lines = [f"{name(x.view.tensor)}: {x.view.type} = input {json.dumps(x.name)}" for x in graph.inputs]
    lines += [f"{name(x.current)}: {x.current.type} = state {json.dumps(x.name)}" for x in graph.states]
    for node in graph.nodes:
        results = ", ".join(f"{name(tensor)}: {tensor.type}" for tensor in node.outputs)
        call = f"{node.op.label}({', '.join(map(operand, node.inputs))})"
        lines.append(f"{results} = {call} {node.op.details()}".rstrip())
        for body in node.bodies:
            lines += ["{", *(f"  {line}" for line in format_graph(body).splitlines()), "}"]
    lines += [f"output {json.dumps(x.name)}: {x.view.type} = {operand(x.view)}" for x in graph.outputs]
    lines += [f"next {json.dumps(x.name)} = {operand(x.next)}" for x in graph.states]
    return "\n".join(lines) + "\n"
