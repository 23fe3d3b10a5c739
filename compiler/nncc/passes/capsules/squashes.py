"""Finds squashes: vectors that are scaled by a function of their own norm, to the length |s|^2 / (1 + |s|^2)."""

import numpy as np

from nncc_runtime.expr import Apply, Expr, Input, literal
from nncc_runtime.ops import Map, Reduce, Squash
from nncc_runtime.ops.squash import LARGEST_CAPSULE, FormulaSquasher
from nncc_runtime.types import FLOAT32, Array

from ...ir import Graph, Node, Tensor, View
from ..maps import MOST_TERMS, count_terms
from ..rewriting import Rewriter
from .elements import Elements, layout_of

ELEMENT, SQUARE = Input(FLOAT32, 1), Input(FLOAT32, 0)
TOLERANCE = 0.02
"""Of the length, for norms from 1 on. It only leaves room for an epsilon: the model's own formula is what is kept."""
_MOST_MAPS = 16
"""From a norm to the squashed vector."""


class _OtherFormulaError(Exception):
    pass


def squashed_lengths(factor: Expr, norms: Array) -> Array:
    return np.asarray(np.nan_to_num(factor.evaluate([np.square(norms).astype(FLOAT32)]) * norms))


def norm_dependents(graph: Graph) -> dict[Tensor, int]:
    """The short sums of squares and what maps make of them, each with how many maps that takes."""
    squares: set[Tensor] = set()
    found: dict[Tensor, int] = {}
    for node in graph.nodes:
        op, x = node.op, node.inputs[0]
        if not isinstance(op, Map | Reduce) or node.output.type.dtype != FLOAT32:
            continue
        is_square = _is_square(op.expr, node) or (isinstance(op.expr, Input) and x.tensor in squares)
        depths = [found[y.tensor] for y in node.inputs if y.tensor in found]
        if isinstance(op, Reduce):
            if is_square and op.fold == "add" and 1 < x.layout.size // node.output.type.size <= LARGEST_CAPSULE:
                found[node.output] = 0
            continue
        squares.update([node.output] * is_square)
        if depths and min(depths) < _MOST_MAPS:
            found[node.output] = min(depths) + 1
    return found


def _is_square(expr: Expr, node: Node) -> bool:
    match expr:
        case Apply(_, "mul", (Input(_, a), Input(_, b))):
            return node.inputs[a] == node.inputs[b]
    return False


class SquashFinder:
    """A rule, for the graph that it was made from."""

    def __init__(self, graph: Graph) -> None:
        self.dependents = norm_dependents(graph)

    def __call__(self, r: Rewriter, node: Node) -> View | None:
        if not isinstance(op := node.op, Map) or node.output not in self.dependents:
            return None
        if not (isinstance(op.expr, Apply) and op.expr.function in ("mul", "div")):
            return None
        try:
            return _Formula(r, node, self.dependents).rewrite()
        except _OtherFormulaError:
            return None


class _Formula:
    """A map's result as an expression of one element and of the squared norm of the vector that it is in."""

    def __init__(self, r: Rewriter, node: Node, dependents: dict[Tensor, int]) -> None:
        self.r, self.node, self.dependents = r, node, dependents
        self.nodes: list[Node] = []
        self.elements: list[Elements] = []
        self.norms: list[Elements] = []
        self.vectors: Tensor | None = None

    def rewrite(self) -> View | None:
        r, result = self.r, Elements.of(self.r, self.node.output.view)
        expr = self._made_by(self.node, result)
        factor = expr.substitute([SQUARE, literal(1, FLOAT32)])
        if not self.norms or _degree(expr) != 1 or not _is_squash(factor):
            return None
        element, norm = self.elements[0], self.norms[0]
        vectors = _vectors(norm)
        hits = vectors.positions == element.positions[..., None]
        if not all(map(element.same, self.elements)) or not all(vectors.same(_vectors(x)) for x in self.norms[1:]):
            return None
        if vectors.tensor is not element.tensor or not (hits.sum(axis=-1) == 1).all():
            return None

        size, sums = hits.shape[-1], norm.tensor.type
        rows = _vectors(Elements.of(r, norm.tensor.view))
        layout = layout_of(norm.positions * size + hits.argmax(axis=-1))
        if not layout:
            return None
        for part in self.nodes:
            r.absorb(part)
        x = r.reshape(rows.gathered(), (sums.size, size))
        return View(r.add(Squash(FormulaSquasher(factor)), x).tensor, layout)

    def _expression(self, x: Elements) -> Expr:
        node = x.node
        if (value := x.constant) is not None:
            return literal(value, x.tensor.type.dtype)
        if not node or x.tensor not in self.dependents or x.tensor is self._vector_tensor():
            self.elements.append(x)
            return ELEMENT
        return self._made_by(node, x)

    def _made_by(self, node: Node, x: Elements) -> Expr:
        self.nodes.append(node)
        if isinstance(node.op, Reduce):
            self.norms.append(x)
            return node.op.finish.substitute([SQUARE])
        assert isinstance(node.op, Map)
        if len(self.nodes) > MOST_TERMS:
            raise _OtherFormulaError
        expr = node.op.expr.substitute([self._expression(Elements.of(self.r, y, x.positions)) for y in node.inputs])
        if count_terms(expr) > MOST_TERMS:
            raise _OtherFormulaError
        return expr

    def _vector_tensor(self) -> Tensor:
        """What the nearest norm is of. It may itself be made from an earlier norm."""
        if not self.vectors:
            node: Node | None = self.node
            while node and isinstance(node.op, Map):
                inputs = [y for y in node.inputs if y.tensor in self.dependents]
                node = self.r.producer(min(inputs, key=lambda y: self.dependents[y.tensor])) if inputs else None
            if not node:
                raise _OtherFormulaError
            self.vectors = _vectors(Elements.of(self.r, node.output.view)).tensor
        return self.vectors


def _vectors(norms: Elements) -> Elements:
    factors = norms.reduced() or []
    factors = (factors[0].operands("mul") or []) if len(factors) == 1 else factors
    if len(factors) != 2 or not factors[0].same(factors[1]):
        raise _OtherFormulaError
    return (factors[0].operands("abs") or factors)[0]


def _degree(expr: Expr) -> float:
    """The power of the element that `expr` is proportional to; NaN if there is none."""
    degrees = [_degree(operand) for operand in expr.operands]
    if isinstance(expr, Apply) and expr.function in ("mul", "div"):
        return degrees[0] + (degrees[1] if expr.function == "mul" else np.nan if degrees[1] else 0)
    if isinstance(expr, Apply) and expr.function == "where" and not degrees[0]:
        # A guard for the norm 0 gives 0, which is proportional to any power.
        left = {degree for x, degree in zip(expr.operands[1:], degrees[1:]) if x != literal(0, x.dtype)}
        return left.pop() if len(left) == 1 else np.nan
    return np.nan if any(degrees) else float(expr == ELEMENT)


def _is_squash(factor: Expr) -> bool:
    norms = np.geomspace(1e-4, 1e4, 65)
    lengths = squashed_lengths(factor, norms)
    errors = np.abs(lengths - norms**2 / (1 + norms**2))
    return bool((lengths >= 0).all() and (errors < np.where(norms < 1, 3, 1) * TOLERANCE).all())
