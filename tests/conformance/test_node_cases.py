"""A slice of ONNX's node tests. benchmarks/conformance.py runs them all through the C."""

from collections import Counter

import pytest

from support.node_cases import all_cases, is_eligible, judge, run_reference


def test_most_pass_on_the_reference_and_none_is_wrong():
    cases = [case for case in all_cases() if is_eligible(case)][::3]
    verdicts = {case.name: judge(case, run_reference) for case in cases}
    assert {name: reason for name, (verdict, reason) in verdicts.items() if verdict == "wrong"} == {}
    assert Counter(verdict for verdict, _ in verdicts.values())["passed"] >= 0.95 * len(cases)


@pytest.mark.parametrize(
    "name",
    [
        "argmin_keepdims_random_select_last_index",
        "attention_4d_causal_fp16",
        "convtranspose_3d",
        "cumsum_1d_reverse_exclusive",
        "gather_elements_negative_indices",
        "gathernd_example_int32_batch_dim1",
        "gridsample_bicubic",
        "maxpool_with_argmax_2d_precomputed_pads",
        "resize_downsample_scales_cubic_antialias",
        "scatternd_add",
        "stft_with_window",
        "top_k_same_values_2d",
    ],
)
def test_through_the_c(name):
    (case,) = (case for case in all_cases() if case.name == f"test_{name}")
    assert judge(case) == ("passed", "")
