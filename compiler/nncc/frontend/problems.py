"""What is wrong with a model's nodes, as users read it."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

import onnx
from onnx.checker import ValidationError
from onnx.shape_inference import InferenceError

from ..errors import NnccError, UnsupportedError
from .ordering import node_name

MALFORMED = (ValueError, LookupError, ArithmeticError, MemoryError, InferenceError, ValidationError)
"""What a lowering, or ONNX's builder of a function body, raises when shapes or attributes make no sense together."""

_NAMES_SHOWN = 5
_REASONS = {
    "the shape of its result depends on the values of its input, and nncc plans all memory at compile time. "
    "Cut the model before this node (onnx.utils.extract_model), and do the rest in your own code": (
        "Compress NonMaxSuppression NonZero Unique"
    ),
    "its result is random. Make the random values an input of the model": (
        "Bernoulli Multinomial RandomNormal RandomNormalLike RandomUniform RandomUniformLike"
    ),
}


@dataclass(frozen=True)
class Problem:
    node: str
    operator: str
    cause: str

    @staticmethod
    def of(node: onnx.NodeProto, error: Exception) -> "Problem":
        cause = str(error).rstrip(". ") or type(error).__name__
        if not isinstance(error, NnccError):
            cause += ". Check the model's input shapes, or export it again"
        return Problem(node_name(node), _operator_name(node), cause)

    def within(self, node: onnx.NodeProto) -> "Problem":
        """This problem of a node in an operator's definition, as one of the node that uses the operator."""
        return Problem(node_name(node), _operator_name(node), f"in the {self.operator} that defines it, {self.cause}")


class NodeErrors(UnsupportedError):
    """Every node that cannot be compiled. Those that fail alike share a line."""

    def __init__(self, problems: Sequence[Problem]) -> None:
        self.problems = list(dict.fromkeys(problems))
        groups = defaultdict(list)
        for problem in self.problems:
            groups[problem.operator, problem.cause].append(problem.node)
        lines = [f"{_listing(names)} ({operator}): {cause}." for (operator, cause), names in groups.items()]
        heading = [f"{len(self.problems)} nodes cannot be compiled:"] if len(lines) > 1 else []
        super().__init__("\n  ".join(heading + lines))


def unsupported_operator(node: onnx.NodeProto) -> UnsupportedError:
    for reason, names in _REASONS.items():
        if node.op_type in names.split():
            return UnsupportedError(reason)
    return UnsupportedError("this operator is not supported. Export the model with those that `nncc ops` lists")


def _operator_name(node: onnx.NodeProto) -> str:
    name = ".".join(filter(None, [node.domain, node.op_type]))
    return name if name.isprintable() else repr(name)


def _listing(names: Sequence[str]) -> str:
    more = f" and {len(names) - _NAMES_SHOWN} more" if len(names) > _NAMES_SHOWN else ""
    return f"node{'s' if len(names) > 1 else ''} {', '.join(map(repr, names[:_NAMES_SHOWN]))}{more}"
