"""Compares each layer with the ONNX nodes that it stands for, on the same inputs.

It takes the graph as it is before layers are narrowed and fused. There every quantisation is still a value of its own,
so each is held to one step. The later stages change no result, which the outputs then have to show.
"""

import copy
from collections import defaultdict
from collections.abc import Mapping, Sequence

import numpy as np

from nncc_runtime.types import Array

from .. import passes, progress
from ..api import Compiled
from ..compress.gates import find_gates
from ..frontend import lower
from ..frontend.ordering import names_read, needed_nodes, node_name
from ..ir.interpreter import interpret, trace
from ..options import Options
from .oracle import CutOracle
from .results import Difference, Tally

Sample = Mapping[str, Array]


class Layers:
    """A model's layers, with no memory plan."""

    def __init__(self, compiled: Compiled) -> None:
        self._model, options = compiled.model, compiled.options
        given = lower(compiled.given, options)
        named = given.history.named
        self.constants = {name: data for name in options.const if (data := named[name].data) is not None}
        self.first_states = {name: np.zeros(named[name].shape, named[name].dtype) for name in options.state}
        self._graph = self._computed = lower(self._model, Options(state=options.state)) if options.is_lossy else given
        if options.quantize:
            # Integer gates are a loss that --quantize allows, and which the ONNX model does not state.
            self._computed = copy.deepcopy(self._graph)
            find_gates(self._computed)
            passes.optimize(self._computed, until="dead channels")
        passes.optimize(self._graph, until="dead channels")

    def compare(self, samples: Sequence[Sample]) -> tuple[dict[str, Difference], list[Sample]]:
        """The difference at each value that the layers compute, by its name, and each sample's outputs."""
        graph, oracle = self._graph, None
        outputs: list[Sample] = []
        tallies: defaultdict[str, Tally] = defaultdict(lambda: Tally(steps=1))
        states = [np.zeros(state.current.type.shape, state.current.type.dtype) for state in graph.states]
        with progress.stage("Comparing with ONNX", len(samples)) as advance:
            for sample in samples:
                arguments = [*(sample[x.name] for x in graph.inputs), *states]
                values = graph.history.recover(trace(graph, arguments))
                oracle = oracle or CutOracle(self._model, values)
                for name, expected in oracle.run(values).items():
                    tallies[name].add(values[name], expected)
                results = interpret(self._computed, arguments)
                outputs.append({y.name: result for y, result in zip(graph.outputs, results)})
                states = results[len(graph.outputs) :]
                advance()
        return {name: tally.difference for name, tally in tallies.items()}, outputs

    def owners(self, layers: Sequence[Sequence[str]]) -> dict[str, int]:
        """For each value, which of these layers, given as their ONNX nodes, computes it or what it is a view of."""
        by_node = {node: index for index, nodes in enumerate(layers) for node in nodes}
        owners: dict[str, int] = {}
        for node in needed_nodes(self._model.graph.node, [y.name for y in self._model.graph.output]):
            inherited = max((owners.get(name, 0) for name in names_read(node)), default=0)
            owners.update(dict.fromkeys(node.output, by_node.get(node_name(node), inherited)))
        return owners
