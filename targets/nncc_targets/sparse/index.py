"""Convolution and pooling that list a row's non-zero features, and find each one's outputs from its index.

The estimates are for the worst input, which has no zeros. So these kernels serve only `--weight-format index`.
"""

from nncc_runtime.formats import Lists
from nncc_runtime.formats.lists import feature_bias, weight_indices
from nncc_runtime.ops import Pool
from nncc_runtime.types import DType, lowest

from ..csyntax import c_number, c_type
from ..kernel import Kernel, Operand, Site
from ..portable import pool, scalars
from ..portable.epilogue import CEpilogue, scalings
from ..strips import Walk
from ..target import Target
from ..templating import render
from ..unit import Unit

WORD = 4
"""Bytes of an index, a listed value or a sum."""


def _list_maker(unit: Unit, x: Operand, value_type: DType, zero: float, bias: int, relative: bool) -> str:
    """The name of a routine that lists one channel of a row, and gives the list's length."""
    kind, zero_text = c_type(x.dtype), c_number(zero, x.dtype)
    listed = f"value - {zero_text}" if relative and zero else "value"
    body = f"""
        int32_t count = 0;
        for (int32_t x = 0; x < {x.layout.shape[1]}; x++) {{
            const {kind} value = row[x * {x.layout.strides[1]}];
            indices[count] = x + {bias};
            values[count] = {listed};
            count += value != {zero_text};
        }}
        return count;
    """
    parameters = f"int32_t *restrict indices, {c_type(value_type)} *restrict values, const {kind} *row"
    return unit.routine("list_features", parameters, body, returns="int32_t", qualifier=unit.macro("INLINE"))


def convolution_kernels(walk: Walk, target: Target) -> list[Kernel]:
    return [_convolution(CEpilogue(walk, target, 1, scaled)) for scaled in scalings(walk.op)]


def _convolution(epilogue: CEpilogue) -> Kernel:
    walk, costs, op = epilogue.walk, epilogue.target.costs, epilogue.walk.op
    rows, columns, filters = op.window.rows, op.window.columns, op.outputs // op.groups
    shape, page = op.filters.weights.shape, columns.kernel * filters
    format = Lists(shape, op.groups, "channel", page, scaled=epilogue.scaled, input_zero=op.pad_value)
    stored = format.encode(op.filters)

    # With no stride or dilation a stored index is an offset into the sums, whose margins take what falls outside.
    direct = columns.stride == columns.dilation == 1
    least_index = int(weight_indices(columns)[0])
    margin, width = 0, columns.outputs
    if direct:
        margin = max(0, -least_index - feature_bias(columns))
        width = margin + max(columns.outputs, columns.before + columns.size)

    def emit(unit: Unit) -> str:
        maker = _list_maker(unit, walk.x, op.filters.bias.dtype, op.pad_value, feature_bias(columns), relative=True)
        sizes = {"filters": filters, "direct": direct, "least_index": least_index, "margin": margin, "width": width}
        return render(
            "sparse", "index", op=op, walk=walk, tile=epilogue, unit=unit, maker=maker, stored=stored, **sizes
        )

    pair = 3 * costs.load + costs.store + epilogue.mac_cycles + costs.loop + 2 + 10 * (not direct)
    lists = op.inputs * rows.kernel * (columns.size * (2 * costs.load + 2 * costs.store + 4 * costs.loop) + 20)
    sums = op.outputs * (width * costs.store + columns.outputs * epilogue.finish_cycles + 2 * width * costs.loop)
    cycles = walk.site.rows * (op.filters.nonzeros * columns.size * pair + lists + sums) + walk.site.calls * costs.call
    scratch = WORD * (width * op.outputs + 2 * columns.size)
    return Kernel(
        "index", emit, int(cycles), 640, epilogue.target.frame_bytes, scratch, format, format.nbytes(op.filters)
    )


def pool_kernels(site: Site, target: Target) -> list[Kernel]:
    """For the types that convolutions give."""
    op, x, costs = site.op, site.inputs[0], target.costs
    assert isinstance(op, Pool)
    dtype, columns = op.folded_dtype(x.dtype), op.window.columns
    if x.dtype.name not in ("int8", "float32"):
        return []
    # A maximum does not know its input's zero point, but after a ReLU that is the lowest value.
    zero = lowest(x.dtype) if op.fold == "max" and x.dtype.kind == "i" else op.pad_value

    def emit(unit: Unit) -> str:
        maker = _list_maker(unit, x, dtype, zero, columns.before, relative=op.fold == "add")
        values = pool.statements(unit, site) | {"maker": maker, "dtype": dtype, "zero": zero}
        return render("sparse", "index_pool", op=op, x=x, out=site.output, **values)

    feature = (8 if columns.tiles else 4 + 4 * columns.kernel) * costs.loop
    row = op.window.rows.kernel * columns.size * feature + columns.outputs * 6 * costs.loop
    cycles = site.rows * x.layout.shape[2] * row + site.calls * costs.call
    scratch = 2 * WORD * (columns.size + columns.outputs)
    kernel = Kernel("index", emit, int(cycles), 640 + scalars.code_bytes(op.finish), target.frame_bytes, scratch)
    return [scalars.calling(kernel, op.finish)]
