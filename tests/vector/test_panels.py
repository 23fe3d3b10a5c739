"""The Panels format gives back the filters that it was given."""

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from nncc_runtime.formats import Panels
from nncc_targets.vector.panels import fits_panels, parameters_of
from support import layers


@given(
    (layers.convolutions() | layers.convolutions(np.float32)).filter(lambda layer: fits_panels(layer[0])),
    st.data(),
    st.tuples(st.sampled_from([4, 8, 16]), st.sampled_from([1, 4, 16]), st.booleans(), st.booleans()),
)
def test_round_trip(layer, data, details):
    conv, filters = layer[0], layer[0].filters
    span, offset = data.draw(st.integers(1, conv.outputs)), data.draw(st.sampled_from([0, 128])) * conv.is_integer
    trimmed = not details[3] and details[1] * filters.weights.itemsize == 4 and details[2]
    panels = Panels(filters.weights.shape, filters.weights.dtype, parameters_of(conv), span, *details, offset, trimmed)
    arrays = panels.encode(filters)
    assert arrays["weights"].nbytes == panels.nbytes(filters)
    for name in ("weights", *parameters_of(conv)):
        np.testing.assert_array_equal(getattr(panels.decode(arrays), name), getattr(filters, name), strict=True)
