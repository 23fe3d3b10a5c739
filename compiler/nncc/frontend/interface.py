"""A model's inputs and outputs: their shapes, the options that fix them, and how they are quantised."""

from collections import defaultdict
from collections.abc import Sequence

import numpy as np
import onnx
from numpy.typing import ArrayLike

from nncc_runtime.expr import Apply, Input, Literal
from nncc_runtime.ops import Assemble, Map, Pool
from nncc_runtime.types import Array, DType, Shape, TensorType

from ..errors import NnccError, UnsupportedError
from ..ir import Builder, Graph, Node, Tensor, Terminal, View
from ..ir.builder import check_runtime_type, check_tensor_size
from ..options import Options
from .protos import element_type


def declared_inputs(graph: onnx.GraphProto) -> list[onnx.ValueInfoProto]:
    """Without the initializers that older exporters list among them."""
    weights = {x.name for x in (*graph.initializer, *(x.values for x in graph.sparse_initializer))}
    return [x for x in graph.input if x.name not in weights]


def declared_shape(declared: onnx.ValueInfoProto) -> list[int | str] | None:
    """An axis that is not fixed gives its name. None if even the rank is open."""
    tensor = declared.type.tensor_type
    if not tensor.HasField("shape"):
        return None
    return [
        x.dim_value if x.HasField("dim_value") and x.dim_value >= 0 else x.dim_param or "?" for x in tensor.shape.dim
    ]


def declared_type(declared: onnx.ValueInfoProto) -> str:
    """As text, with the names of its open axes."""
    code, shape = declared.type.tensor_type.elem_type, declared_shape(declared)
    dtype = element_type(code) if code in onnx.helper.get_all_tensor_dtypes() else "?"
    return f"{dtype}[{'...' if shape is None else ','.join(map(repr, shape))}]"


def bind_inputs(graph: onnx.GraphProto, options: Options) -> dict[str, View]:
    """A view for each input, in the graph's order: of a new tensor, or of the constant that `--const` gives."""
    inputs = declared_inputs(graph)
    for kind, declarations in (("input", inputs), ("output", graph.output)):
        if len({x.name for x in declarations}) < len(declarations):
            raise NnccError(f"the model lists an {kind} twice. Export it with a name for each.")
    for option, given, allowed in (("--shape", options.shape, inputs), ("--const", options.const, graph.input)):
        for name in sorted(given.keys() - {x.name for x in allowed}):
            names = ", ".join(repr(x.name) for x in inputs)
            raise NnccError(f"{option} {name}: the model has no such input. Its inputs are {names}.")

    # A size that `--shape` gives to a named axis holds for the other inputs too.
    symbols = {
        axis: size
        for x in inputs
        for axis, size in zip(declared_shape(x) or [], options.shape.get(x.name, ()))
        if isinstance(axis, str) and axis != "?"
    }
    views = {}
    for x in [*inputs, *(x for x in graph.input if x.name in options.const and x not in inputs)]:
        try:
            views[x.name] = _bind(x, options, symbols)
        except UnsupportedError as error:
            raise UnsupportedError(f"input {x.name!r}: {error}.") from error
        except ValueError as error:
            raise NnccError(f"input {x.name!r}: {error}.") from error
    return views


def _bind(declared: onnx.ValueInfoProto, options: Options, symbols: dict[str, int]) -> View:
    if not declared.type.HasField("tensor_type"):
        raise UnsupportedError("it is not a tensor. Export the model with tensors for its inputs")
    dtype = element_type(declared.type.tensor_type.elem_type)
    given = options.shape.get(declared.name)
    if declared.name not in options.const:
        check_runtime_type(dtype)
        return Tensor(check_tensor_size(TensorType(dtype, _shape(declared, given, symbols)))).view

    value = _constant(options.const[declared.name], dtype)
    axes = declared_shape(declared)
    if given is None and (axes is None or (value.size != 1 and value.ndim == len(axes))):
        given = value.shape
    shape = check_tensor_size(TensorType(dtype, _shape(declared, given, symbols))).shape
    if value.size not in (1, np.prod(shape)):
        raise ValueError(f"--const gives {value.size} values for the shape {list(shape)}. Give one, or all of them")
    return Builder.constant(np.resize(value, shape))


def _constant(given: ArrayLike, dtype: DType) -> Array:
    exact = np.asarray(given)
    with np.errstate(all="ignore"):
        value = exact.astype(dtype)
    if dtype.kind in "biu" and not np.array_equal(value, exact):
        raise ValueError(f"--const gives values that {dtype} cannot hold")
    return value


def _shape(declared: onnx.ValueInfoProto, given: Sequence[int] | None, symbols: dict[str, int]) -> Shape:
    axes = declared_shape(declared)
    if given is not None:
        fixed = [size if isinstance(axis, str) else axis for axis, size in zip(axes or [], given)]
        if min(given, default=0) < 0 or (axes is not None and (len(axes) != len(given) or fixed != list(given))):
            raise ValueError(f"the shape {list(given)} does not fit its declared shape {axes}. Keep the fixed sizes")
        return tuple(given)
    if axes is None:
        raise ValueError(f"it declares no shape. Give one with --shape {declared.name}=SIZE,SIZE,...")
    sizes = [symbols.get(axis, axis) if isinstance(axis, str) else axis for axis in axes]
    if sizes and isinstance(sizes[0], str):
        sizes[0] = 1
    if free := [size for size in sizes if isinstance(size, str)]:
        raise ValueError(
            f"its shape {axes} leaves {', '.join(map(repr, free))} open. "
            f"Fix it with --shape {declared.name}={','.join(str(size).upper() for size in sizes)}"
        )
    return tuple(map(int, sizes))


def check_output(declared: onnx.ValueInfoProto, y: View) -> None:
    """Its shape is not held to the declaration, which exporters often leave stale."""
    try:
        check_runtime_type(y.dtype)
    except UnsupportedError as error:
        raise UnsupportedError(f"output {declared.name!r}: {error}.") from error
    if declared.type.tensor_type.elem_type not in (0, onnx.helper.np_dtype_to_tensor_dtype(y.dtype)):
        raise NnccError(
            f"output {declared.name!r} is declared as {declared_type(declared)}, but is {y.dtype}. "
            "Export the model again."
        )


def note_quantization(graph: Graph) -> None:
    """Gives each integer input and output the scale and zero point that the model converts it with."""
    producers = {tensor: node for node in graph.nodes for tensor in node.outputs}
    readers = defaultdict(list)
    for node in graph.nodes:
        for x in node.inputs:
            readers[x.tensor].append(node)

    for terminal in graph.inputs:
        step = next(iter(readers[terminal.view.tensor]), None)
        while step and _keeps_values(step):
            step = next(iter(readers[step.output]), None)
        _note(terminal, step, "dequantize")
    for terminal in graph.outputs:
        step = producers.get(terminal.view.tensor)
        while step and _keeps_values(step):
            step = producers.get(step.inputs[0].tensor)
        _note(terminal, step, "quantize")


def _keeps_values(node: Node) -> bool:
    match node.op:
        case Map(Input()) | Pool(fold="max", finish=Input()) | Assemble():
            return len(node.inputs) == 1
    return False


def _note(terminal: Terminal, node: Node | None, function: str) -> None:
    match node and node.op:
        case Map(Apply(function=name, arguments=(_, Literal(value=scale), Literal(value=zero)))) if name == function:
            if terminal.view.dtype.kind in "iu":
                terminal.scale, terminal.zero_point = float(scale), int(zero)
