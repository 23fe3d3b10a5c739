"""A few random graphs. benchmarks/fuzz.py runs many."""

import pytest

from support.random_graphs import check_seed


@pytest.mark.parametrize("seed", range(10))
def test_the_c_the_reference_and_onnxruntime_agree(seed):
    check_seed(seed)
