"""Layouts mean what NumPy's views mean."""

import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st

from nncc_runtime.layout import Layout, coalesce

shapes = st.lists(st.integers(1, 4), max_size=4).map(tuple)


@st.composite
def views(draw, shape):
    """A layout on a dense tensor, and the positions that NumPy reads for the same steps."""
    layout, positions = Layout.dense(shape), np.arange(np.prod(shape, dtype=int)).reshape(shape)
    order = draw(st.permutations(range(len(shape))))
    layout, positions = layout.transpose(order), positions.transpose(order)
    for axis, size in enumerate(layout.shape):
        indices = range(size)[draw(st.just(slice(None)) | st.slices(size))] or range(size)
        layout, positions = layout.slice(axis, indices), positions.take(indices, axis)
    wide = (*draw(st.lists(st.just(2), max_size=1)), *positions.shape)
    return layout.broadcast(wide), np.broadcast_to(positions, wide)


def read(layout):
    return layout.on(np.arange(1000))


@given(shapes.flatmap(views))
def test_views_and_coalescing_read_what_numpy_reads(view):
    layout, positions = view
    assert np.array_equal(read(layout), positions)
    assert np.array_equal(read(coalesce(layout)[0]).ravel(), positions.ravel())
    assert layout.span == range(positions.min(), positions.max() + 1)


@settings(max_examples=400)
@given(shapes.flatmap(views), st.data())
def test_a_view_through_a_copy_reads_the_same_elements(inner, data):
    layout, positions = inner
    outer, picked = data.draw(views(tuple(data.draw(st.permutations(positions.shape)))))
    through = outer.through(layout)
    assert through is None or np.array_equal(read(through), positions.ravel()[picked])


def test_reshaping_needs_a_copy_only_where_axes_would_merge_out_of_order():
    channels_first = Layout.dense((4, 5, 6)).transpose([2, 0, 1])
    assert channels_first.reshape((2, 3, 1, 20)) == Layout((2, 3, 1, 20), (3, 1, 0, 6))
    assert channels_first.reshape((120,)) is None
