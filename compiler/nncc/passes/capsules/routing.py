"""Finds dynamic routing by induction: a squash is iteration n if its logits are the agreements of those before it."""

import math
from dataclasses import replace

import numpy as np

from nncc_runtime.ops import Routing, Softmax, Squash
from nncc_runtime.ops.squash import FormulaSquasher, Squasher

from ...ir import Node, View
from ..rewriting import Rewriter
from .elements import Elements


class NotRoutingError(Exception):
    """Says what differs. One with more `progress` came nearer to a match."""

    def __init__(self, progress: int, complaint: str) -> None:
        super().__init__(complaint)
        self.progress = progress


def find_routing(r: Rewriter, node: Node) -> View | None:
    if not isinstance(node.op, Squash) or node.op.multiplier:
        return None
    try:
        iteration = Iteration(r, node)
    except NotRoutingError:
        return None
    for part in iteration.nodes:
        r.absorb(part)
    capsules = iteration.capsules.gathered()
    return r.add(Routing(node.op.squasher, iteration.number), r.reshape(capsules, (1, *capsules.shape)))


class Iteration:
    """What leads up to one squash. Arrays are [primary capsule, output, element]. Raises `NotRoutingError`."""

    def __init__(self, r: Rewriter, squash: Node) -> None:
        assert isinstance(squash.op, Squash)
        self.squasher, self.outputs = squash.op.squasher, squash.inputs[0].shape[0]
        self.nodes: list[Node] = []
        self.number = 1
        self._scale = 1.0
        sums = self._unscaled(Elements.of(r, squash.inputs[0]))
        if not 1 < self.outputs < 1 << 15 or not (factors := sums.summands()):
            raise NotRoutingError(0, "what it squashes is not a sum of capsules for several outputs")
        self._note(sums)
        factors = [x.arranged(lambda positions: np.moveaxis(positions, 2, 0)) for x in factors]
        known = [x for x in factors if x.constant is not None]
        self._scale *= math.prod(x.constant or 0 for x in known)
        factors = [x for x in factors if x not in known]
        factors = [self._unscaled(factors[0])] if len(factors) == 1 else factors
        if len(factors) == 1 and self._is_uniform:
            (self.capsules,) = _in_stored_order(*factors)
            return
        capsules, coefficients = self._split(factors)
        self.capsules, coefficients = _in_stored_order(capsules, coefficients)
        numbers = sorted(map(self._agreement, self._terms(self._logits(coefficients.arranged(lambda x: x[..., 0])))))
        if not numbers or numbers != list(range(1, len(numbers) + 1)):
            raise NotRoutingError(6, "its logits do not add up the agreements of all earlier iterations")
        self.number += len(numbers)

    @property
    def _is_uniform(self) -> bool:
        return math.isclose(self._scale * self.outputs, 1, rel_tol=1e-6)

    def _note(self, *parts: Elements) -> None:
        self.nodes += [node for x in parts if (node := x.node)]

    def _unscaled(self, x: Elements) -> Elements:
        """Takes constant factors off, until they make the first iteration's coefficient."""
        while not self._is_uniform:
            product, quotient = x.operands("mul"), x.operands("div")
            if product and (known := [y for y in product if y.constant]):
                inner, factor = product[product[0] is known[0]], known[0].constant or 0
            elif quotient and (divisor := quotient[1].constant):
                inner, factor = quotient[0], 1 / divisor
            else:
                break
            self._note(x)
            x, self._scale = inner, self._scale * factor
        return x

    def _split(self, factors: list[Elements]) -> tuple[Elements, Elements]:
        """The input capsules and their coefficients."""
        if len(factors) == 1:
            self._note(*factors)
            factors = factors[0].operands("mul") or factors
        if len(factors) != 2 or self._scale != 1:
            complaint = f"its first coefficients are {self._scale:.4g}, not 1/{self.outputs} for {self.outputs} outputs"
            raise NotRoutingError(1, complaint)
        capsules, coefficients = sorted(factors, key=lambda x: x.repeats_along(2))
        if not coefficients.repeats_along(2) or coefficients.tensor.data is not None:
            raise NotRoutingError(0, "the weights of its sum are not computed once for each capsule")
        return capsules, coefficients

    def _logits(self, coefficients: Elements) -> Elements:
        self._note(coefficients)
        other_axis = NotRoutingError(3, "its softmax is not over the outputs of each primary capsule")
        if (node := coefficients.node) and isinstance(node.op, Softmax):
            rows, columns = np.divmod(coefficients.positions, width := node.output.type.shape[1])
            if width != self.outputs or np.diff(rows).any() or (np.sort(columns) != np.arange(width)).any():
                raise other_axis
            return Elements.of(coefficients.r, node.inputs[0], coefficients.positions)
        powers, totals = coefficients.operands("div") or (None, None)
        terms, exponents = totals and totals.summands(), powers and powers.operands("exp")
        if not powers or not totals or not terms or not exponents or len(terms) > 1:
            raise NotRoutingError(2, "its coefficients do not come from a softmax")
        if terms[0].positions.shape[2] != self.outputs or not terms[0].same(powers.arranged(lambda x: x[:, None])):
            raise other_axis
        self._note(powers, totals, *exponents)
        # Taking the same from each logit of a softmax, as its maximum, changes nothing.
        shifted = exponents[0].operands("sub")
        return shifted[0] if shifted and shifted[1].repeats_along(1) else exponents[0]

    def _terms(self, logits: Elements) -> list[Elements]:
        terms, pending = [], [logits]
        while pending:
            x = pending.pop()
            self._note(x)
            if operands := x.operands("add"):
                pending += operands
            elif x.constant != 0:
                terms.append(x)
            if len(self.nodes) > 2 * len(x.r.nodes):
                raise NotRoutingError(4, "its logits count some term many times")
        return terms

    def _agreement(self, term: Elements) -> int:
        """The number of the iteration whose outputs it compares the input capsules with."""
        factors = term.summands() or []
        if len(factors) == 1:
            self._note(*factors)
            factors = factors[0].operands("mul") or []
        shape = self.capsules.positions.shape
        if len(factors) != 2 or factors[0].positions.shape != shape or not any(map(self.capsules.same, factors)):
            raise NotRoutingError(4, "its logits are not dot products of the input capsules and the output capsules")
        outputs = factors[self.capsules.same(factors[0])]
        if not (node := outputs.node) or not isinstance(earlier := node.op, Routing):
            raise NotRoutingError(0, "the iteration before it is not dynamic routing")
        routed = Elements.of(term.r, node.inputs[0])
        alike = routed.positions.shape == (1, *shape) and routed.same(self.capsules)
        if not alike or not outputs.same(Elements.of(term.r, node.output.view)):
            raise NotRoutingError(5, "its iterations do not route the same capsules to the same outputs")
        if earlier.gate is not None or not _alike(earlier.squasher, self.squasher):
            raise NotRoutingError(5, "its iterations squash differently")
        self._note(outputs)
        return earlier.iterations


def _in_stored_order(capsules: Elements, *others: Elements) -> list[Elements]:
    """Each iteration may count the primary capsules in an order of its own."""
    order = capsules.positions[:, 0, 0].argsort(kind="stable")
    return [replace(x, positions=x.positions[order]) for x in (capsules, *others)]


def _alike(a: Squasher, b: Squasher) -> bool:
    return isinstance(a, FormulaSquasher) and isinstance(b, FormulaSquasher) and a.factor == b.factor
