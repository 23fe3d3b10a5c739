"""Checks the rules of the IR. A failure is a fault in the compiler, never in the model."""

from .graph import Graph, View


class InvalidGraphError(AssertionError):
    pass


def verify(graph: Graph) -> None:
    defined = set(graph.arguments)

    def check(holds: bool, complaint: str) -> None:
        if not holds:
            raise InvalidGraphError(complaint)

    def check_read(view: View, reader: str) -> None:
        check(view.tensor in defined or view.tensor.data is not None, f"{reader} reads a tensor before it is written")
        span = view.layout.span
        check(span.start >= 0 and span.stop <= view.tensor.type.size, f"{reader} reads outside its tensor")

    for node in graph.nodes:
        where = f"{node.op.label} from {list(node.origins)}"
        for view in node.inputs:
            check_read(view, where)
        try:
            types = node.op.result_types(*(view.type for view in node.inputs))
        except ValueError as error:
            raise InvalidGraphError(f"{where}: {error}") from error
        check(types == tuple(tensor.type for tensor in node.outputs), f"{where} gives other types than it declares")
        check(all(t not in defined and t.data is None for t in node.outputs), f"{where} writes a tensor again")
        defined.update(node.outputs)
        for body in node.bodies:
            verify(body)

    for view in graph.results:
        check_read(view, "a result")
    for terminal in graph.inputs + graph.outputs:
        check(terminal.view.is_whole and terminal.view.tensor in defined, f"{terminal.name!r} is not a whole tensor")
    for state in graph.states:
        check(state.next.type == state.current.type, f"state {state.name!r} changes its type")
