"""What became of the model's own values under the passes, so that they can still be compared with ONNX's."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

from nncc_runtime.ops import Map
from nncc_runtime.types import Array

if TYPE_CHECKING:
    from .graph import Node, Tensor, View


@dataclass
class History:
    named: dict[str, "View"] = field(default_factory=dict)
    """The values of the ONNX graph, as they were lowered."""
    successors: dict["Tensor", "Tensor"] = field(default_factory=dict)
    """For a tensor that a rule replaced, the one with the same elements."""
    maps: dict["Tensor", "Node"] = field(default_factory=dict)
    """A map that is gone, such as a transposition or a dequantisation, can be run again on what is left."""

    def note(self, nodes: Iterable["Node"], replaced: Mapping["Tensor", "Tensor"]) -> None:
        self.successors.update(replaced)
        self.maps.update((node.output, node) for node in nodes if isinstance(node.op, Map))

    def recover(self, computed: Mapping["Tensor", Array]) -> dict[str, Array]:
        """Every named value that follows from the flat elements of the graph's tensors."""
        known: dict[Tensor, Array | None] = dict(computed)

        def read(view: "View") -> Array | None:
            if view.data is not None:
                return view.data
            flat = elements(view.tensor)
            return None if flat is None else view.layout.on(flat)

        def elements(tensor: "Tensor") -> Array | None:
            if tensor not in known:
                known[tensor] = tensor.data
                if tensor in self.successors:
                    known[tensor] = elements(self.successors[tensor])
                elif node := self.maps.get(tensor):
                    operands = [x for view in node.inputs if (x := read(view)) is not None]
                    if len(operands) == len(node.inputs):
                        known[tensor] = node.op.evaluate(*operands)[0].reshape(-1)
            return known[tensor]

        return {name: value for name, view in self.named.items() if (value := read(view)) is not None}
