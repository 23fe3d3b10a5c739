"""Compares each layer with the ONNX nodes that it stands for, on the same inputs.

It takes the graph as it is before layers are narrowed and fused. There every quantisation is still a value of its own,
so each is held to one step. The later stages change no result, which the outputs then have to show.
"""

import copy
import math
import re
from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import replace

import numpy as np
import onnx

from nncc_runtime.types import Array

from .. import passes, progress
from ..api import Compiled
from ..compress import narrow_further
from ..frontend import lower
from ..frontend.nodes import all_nodes, function_key, local_functions
from ..frontend.ordering import names_read, needed_nodes, node_name
from ..ir.interpreter import interpret, trace
from .oracle import CutOracle
from .results import Difference, Tally

Sample = Mapping[str, Array]
_QUANTIZING = re.compile("QuantizeLinear|DynamicQuantize|QLinear|QGemm")


class Layers:
    """A model's layers, with no memory plan."""

    def __init__(self, compiled: Compiled) -> None:
        self._model = compiled.model
        self._nodes = needed_nodes(self._model.graph.node, [y.name for y in self._model.graph.output])
        self._graph = self._gated = copy.deepcopy(compiled.compressed) or lower(self._model, compiled.options)
        if compiled.options.quantize:
            self._gated = copy.deepcopy(self._graph)
            narrow_further(self._gated)
            passes.optimize(self._gated, until="dead channels")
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
                results = interpret(self._gated, arguments)
                outputs.append({y.name: result for y, result in zip(graph.outputs, results)})
                states = results[len(graph.outputs) :]
                advance()
        differences = {name: tally.difference for name, tally in tallies.items()}
        for name in self._drifting(tallies) & tallies.keys():
            differences[name] = replace(differences[name], allowed_error=math.inf)
        return differences, outputs

    def _drifting(self, cuts: Collection[str]) -> set[str]:
        """The values with quantisations before them that cannot be cut at: those inside loops and functions."""
        functions = local_functions(self._model)

        def quantizes(nodes: Iterable[onnx.NodeProto]) -> bool:
            return any(
                _QUANTIZING.match(node.op_type)
                or ((body := functions.get(function_key(node))) and quantizes(body.node))
                for node in all_nodes(nodes)
            )

        drifting: set[str] = set()
        for node in self._nodes:
            inside = quantizes([node]) and not _QUANTIZING.match(node.op_type)
            inherits = any(name in drifting and name not in cuts for name in names_read(node))
            if inside or inherits or node.op_type == "DynamicQuantizeLSTM":
                drifting.update(node.output)
        return drifting

    def owners(self, layers: Sequence[Sequence[str]]) -> dict[str, int]:
        """For each value, which of these layers, given as their ONNX nodes, computes it or what it is a view of."""
        by_node = {node: index for index, nodes in enumerate(layers) for node in nodes}
        owners: dict[str, int] = {}
        for node in self._nodes:
            inherited = max((owners.get(name, 0) for name in names_read(node)), default=0)
            owners.update(dict.fromkeys(node.output, by_node.get(node_name(node), inherited)))
        return owners
