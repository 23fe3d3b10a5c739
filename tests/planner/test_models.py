"""Real models give the same outputs in the least RAM that nncc states for them, with and without spill."""

import re

import pytest

import nncc
from nncc.errors import NnccError
from support.checks import assert_close, run_c, samples_for


def check_tightest(model, external_ram):
    with pytest.raises(NnccError) as error:
        nncc.compile(model, ram=1, external_ram=external_ram)
    least = int(re.search(r"least that fits is (\d+) bytes", str(error.value))[1])
    roomy, tight = nncc.compile(model), nncc.compile(model, ram=least, external_ram=external_ram)
    assert tight.report["arena_bytes"] + tight.report["stack_bytes"] <= least
    samples = samples_for(roomy)
    expected = roomy.run(samples)
    assert_close(tight.run(samples), expected)
    assert_close(run_c(tight, samples, flags=("-O1",)).outputs, expected)


@pytest.mark.parametrize("external_ram", [None, 1 << 20])
def test_the_example(models, external_ram):
    check_tightest(models / "fashion_int8.onnx", external_ram)


@pytest.mark.cases("edges/*", "layers/*", "fashion/fashion_*", "tiny/*")
def test_cases(case):
    check_tightest(case / "model.onnx", 1 << 24)
