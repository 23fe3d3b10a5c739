"""Compares each layer with the ONNX nodes that it stands for, on the same inputs.

It takes the graph as it is before layers are narrowed and fused. There every quantisation is still a value of its own,
so each is held to one step. The later stages change no result, which the outputs then have to show.
"""

from collections import defaultdict
from collections.abc import Mapping, Sequence

import numpy as np
import onnx

from nncc_runtime.types import Array

from .. import passes, progress
from ..frontend import lower
from ..frontend.ordering import names_read, needed_nodes, node_name
from ..ir.interpreter import read, trace
from ..options import Options
from .oracle import CutOracle
from .results import Difference, Tally

Sample = Mapping[str, Array]


class Layers:
    """A model's layers, with no memory plan."""

    def __init__(self, model: onnx.ModelProto, options: Options) -> None:
        self._model = model
        self._graph = lower(model, options)
        passes.optimize(self._graph, until="dead channels")
        named = self._graph.history.named
        self.constants = {name: data for name in options.const if (data := named[name].data) is not None}
        self.first_states = {name: np.zeros(named[name].shape, named[name].dtype) for name in options.state}

    def compare(self, samples: Sequence[Sample]) -> tuple[dict[str, Difference], list[Sample]]:
        """The difference at each value that the layers compute, by its name, and each sample's outputs."""
        graph, oracle = self._graph, None
        outputs: list[Sample] = []
        tallies: defaultdict[str, Tally] = defaultdict(lambda: Tally(steps=1))
        states = [np.zeros(state.current.type.shape, state.current.type.dtype) for state in graph.states]
        with progress.stage("Comparing with ONNX", len(samples)) as advance:
            for sample in samples:
                computed = trace(graph, [*(sample[x.name] for x in graph.inputs), *states])
                values = graph.history.recover(computed)
                oracle = oracle or CutOracle(self._model, values)
                for name, expected in oracle.run(values).items():
                    tallies[name].add(values[name], expected)
                outputs.append({y.name: read(y.view, computed) for y in graph.outputs})
                states = [read(state.next, computed) for state in graph.states]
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
