"""LSTM, GRU and RNN: a loop for each direction, in whose body the gates are dense layers over [x, h]."""

import functools
import inspect
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from nncc_runtime.expr import Expr, apply, where
from nncc_runtime.ops.base import require

from ...ir import Builder, View
from ...ir.builder import Formula
from ...ir.control import backwards, element, loop
from ..arguments import one_of
from ..context import Context
from ..registry import operator
from .activations import ACTIVATIONS
from .matrices import matmul


def _affine(x: Expr, *, alpha: float = 1.0, beta: float = 0.0) -> Expr:
    return x * alpha + beta


def _scaled_tanh(x: Expr, *, alpha: float = 1.0, beta: float = 1.0) -> Expr:
    return apply("tanh", x * beta) * alpha


_FUNCTIONS: dict[str, Formula] = {
    "affine": _affine,
    "scaledtanh": _scaled_tanh,
    "tanh": lambda x: apply("tanh", x),
    **{
        name.lower(): ACTIVATIONS[name]
        for name in ("Elu", "HardSigmoid", "LeakyRelu", "Relu", "Sigmoid", "Softplus", "Softsign", "ThresholdedRelu")
    },
}


Product = Callable[[Builder, View, int, int], View]
"""An operand times the weights of all gates, given its side (0 for the input, 1 for the state) and the direction."""


@dataclass(frozen=True)
class Cell:
    """The parameters of one direction. The rows of its weights and biases are those of each gate in turn."""

    index: int
    weights: tuple[View, View]
    """For the input, and for the hidden state."""
    biases: tuple[View, View]
    functions: Sequence[Formula]
    clip: float | None
    product: Product | None

    def sums(self, b: Builder, gates: range, x: View | None, h: View | None) -> list[View]:
        """`W x + R h` and their biases, for each of a run of gates. Either term may be left out."""
        hidden = self.weights[1].shape[1]
        rows = range(gates.start * hidden, gates.stop * hidden)
        sides = [side for side, operand in enumerate((x, h)) if operand]
        operands = [operand for operand in (x, h) if operand]
        weights = [self.weights[side].slice(0, rows) for side in sides]
        if self.product:
            first, *others = (self.product(b, *given, self.index).slice(1, rows) for given in zip(operands, sides))
        else:
            # Quantised matrices each have scales of their own, and those that arrive at run time would be copied.
            if all(w.data is not None and w.scale is None for w in weights):
                operands, weights = [b.concat(operands, 1)], [b.concat(weights, 1)]
            first, *others = (matmul(b, operand, w.transpose([1, 0])) for operand, w in zip(operands, weights))
        bias = b.map(_total, *(self.biases[side].slice(0, rows) for side in sides))
        total = b.map(_total, first, bias, *others)
        return [total.slice(1, range(start, start + hidden)) for start in range(0, len(rows), hidden)]

    def activate(self, function: int, x: Expr) -> Expr:
        return self.functions[function](x if self.clip is None else x.clamp(-self.clip, self.clip))


Update = Callable[[Builder, Cell, View, list[View]], list[View]]
"""From a step's input and the states, of which the hidden one is the first, to the next states."""


@operator("RNN")
def rnn(
    b: Context,
    x: View,
    w: View,
    r: View,
    bias: View | None = None,
    lengths: View | None = None,
    h: View | None = None,
    **attributes: object,
) -> list[View]:
    def update(b: Builder, cell: Cell, x: View, states: list[View]) -> list[View]:
        return [b.map(lambda total: cell.activate(0, total), *cell.sums(b, range(1), x, *states))]

    return Recurrence.of(attributes).lower(b, update, 1, ["Tanh"], x, w, r, bias, lengths, [h])


@operator("GRU")
def gru(
    b: Context,
    x: View,
    w: View,
    r: View,
    bias: View | None = None,
    lengths: View | None = None,
    h: View | None = None,
    *,
    linear_before_reset: int = 0,
    **attributes: object,
) -> list[View]:
    def update(b: Builder, cell: Cell, x: View, states: list[View]) -> list[View]:
        def blend(z: Expr, new: Expr, h: Expr) -> Expr:
            new = cell.activate(1, new)
            return new + cell.activate(0, z) * (h - new)

        (h,), last = states, range(2, 3)
        z, reset = cell.sums(b, range(2), x, h)
        if linear_before_reset:
            (own,), (past,) = cell.sums(b, last, x, None), cell.sums(b, last, None, h)
            new = b.map(lambda own, reset, past: own + cell.activate(0, reset) * past, own, reset, past)
        else:
            (new,) = cell.sums(b, last, x, b.map(lambda reset, h: cell.activate(0, reset) * h, reset, h))
        return [b.map(blend, z, new, h)]

    return Recurrence.of(attributes).lower(b, update, 3, ["Sigmoid", "Tanh"], x, w, r, bias, lengths, [h])


@operator("LSTM")
def lstm(
    b: Context,
    x: View,
    w: View,
    r: View,
    bias: View | None = None,
    lengths: View | None = None,
    h: View | None = None,
    c: View | None = None,
    peepholes: View | None = None,
    *,
    input_forget: int = 0,
    **attributes: object,
) -> list[View]:
    def update(b: Builder, cell: Cell, x: View, states: list[View]) -> list[View]:
        def peeping(gate: View, index: int, c: View) -> View:
            if not peepholes:
                return gate
            weights = element(b, b.reshape(element(b, peepholes, cell.index), (3, c.shape[1])), index)
            return b.map(lambda gate, weight, c: gate + weight * c, gate, weights, c)

        def remember(i: Expr, f: Expr, new: Expr, c: Expr) -> Expr:
            i = cell.activate(0, i)
            return (1 - i if input_forget else cell.activate(0, f)) * c + i * cell.activate(1, new)

        h, c = states
        i, o, f, new = cell.sums(b, range(4), x, h)
        c = b.map(remember, peeping(i, 0, c), peeping(f, 2, c), new, c)
        return [b.map(lambda o, c: cell.activate(0, o) * cell.functions[2](c), peeping(o, 1, c), c), c]

    defaults = ["Sigmoid", "Tanh", "Tanh"]
    return Recurrence.of(attributes).lower(b, update, 4, defaults, x, w, r, bias, lengths, [h, c])


@dataclass(frozen=True)
class Recurrence:
    """The attributes that all three operators have, and a hook for quantised ones."""

    activation_alpha: Sequence[float] = ()
    activation_beta: Sequence[float] = ()
    activations: Sequence[str] = ()
    clip: float | None = None
    direction: str = "forward"
    hidden_size: int | None = None
    layout: int = 0
    product: Product | None = None

    @staticmethod
    def of(attributes: dict[str, object]) -> "Recurrence":
        return Recurrence(**attributes)  # type: ignore[arg-type]  # The operator's schema has checked them.

    def lower(
        self,
        b: Builder,
        update: Update,
        gates: int,
        defaults: list[str],
        x: View,
        w: View,
        r: View,
        bias: View | None,
        lengths: View | None,
        initial: Sequence[View | None],
    ) -> list[View]:
        """Every step's hidden state, then the last value of each state."""
        one_of(self.direction, ("forward", "reverse", "bidirectional"), "direction")
        require(x.rank == r.rank == 3, "its input and its weights must have three axes")
        swap = [1, 0, 2] if self.layout else [0, 1, 2]
        x = x.transpose(swap)
        (steps, batch, width), hidden = x.shape, r.shape[2] if self.hidden_size is None else self.hidden_size
        count, rows = 1 + (self.direction == "bidirectional"), gates * hidden
        require(hidden > 0, "it has no hidden state")
        bias = bias or b.full((count, 2 * rows), 0, x.dtype)
        starts = [s.transpose(swap) if s else b.full((count, batch, hidden), 0, x.dtype) for s in initial]
        shapes = [(w, (count, rows, width)), (r, (count, rows, hidden)), (bias, (count, 2 * rows))]
        for operand, shape in (*shapes, *((start, (count, batch, hidden)) for start in starts)):
            require(
                operand.shape == shape, f"it has an operand of shape {list(operand.shape)} in place of {list(shape)}"
            )
        functions = self._functions(defaults, count)
        sequences = [x, *_masks(b, lengths, steps, batch)]

        def run(index: int) -> list[View]:
            both = element(b, bias, index)
            biases = both.slice(0, range(rows)), both.slice(0, range(rows, 2 * rows))
            own = functions[index * len(defaults) :]
            cell = Cell(index, (element(b, w, index), element(b, r, index)), biases, own, self.clip, self.product)
            ordered = backwards if index or self.direction == "reverse" else lambda sequence: sequence
            first = [element(b, start, index) for start in starts]
            step = functools.partial(_step, update, cell)
            finals, (y,) = loop(b, steps, first, [ordered(sequence) for sequence in sequences], step)
            if len(sequences) > 1 and steps:
                finals = [b.map(_or_zero, element(b, sequences[1], 0), final) for final in finals]
            return [b.reshape(ordered(y), (steps, 1, batch, hidden)), *(b.reshape(s, (1, *s.shape)) for s in finals)]

        y, *finals = zip(*map(run, range(count)))
        order = [2, 0, 1, 3] if self.layout else [0, 1, 2, 3]
        return [b.concat(y, 1).transpose(order), *(b.concat(final, 0).transpose(swap) for final in finals)]

    def _functions(self, defaults: list[str], directions: int) -> list[Formula]:
        """Each function that has an alpha or a beta takes the next one that is given."""
        names = self.activations or defaults * directions
        require(len(names) >= len(defaults) * directions, f"it needs {len(defaults) * directions} activations")
        given = {"alpha": list(self.activation_alpha), "beta": list(self.activation_beta)}
        functions: list[Formula] = []
        for name in map(str.lower, names):
            one_of(name, _FUNCTIONS, "activation")
            taken = [key for key in inspect.signature(_FUNCTIONS[name]).parameters if given.get(key)]
            functions.append(functools.partial(_FUNCTIONS[name], **{key: given[key].pop(0) for key in taken}))
        return functions


def _masks(b: Builder, lengths: View | None, steps: int, batch: int) -> list[View]:
    """Whether each step is part of each sequence; nothing if all are."""
    if not lengths or (lengths.data is not None and (lengths.data == steps).all()):
        return []
    times = b.constant(np.arange(steps, dtype=lengths.dtype).reshape(steps, 1, 1))
    return [b.map(lambda time, length: time < length, times, b.reshape(lengths, (batch, 1)))]


def _step(
    update: Update, cell: Cell, b: Builder, states: list[View], inputs: list[View]
) -> tuple[list[View], list[View]]:
    """Beyond the end of its sequence, a sample keeps its states and gives zeros."""
    x, *mask = inputs
    nexts = update(b, cell, x, states)
    if not mask:
        return nexts, nexts[:1]
    return [b.map(where, *mask, new, old) for new, old in zip(nexts, states)], [b.map(_or_zero, *mask, nexts[0])]


def _or_zero(condition: Expr, x: Expr) -> Expr:
    return where(condition, x, 0)


def _total(first: Expr, *others: Expr) -> Expr:
    return sum(others, first)
