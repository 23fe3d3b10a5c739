"""What every runner must do alike."""

import functools
import shutil

import numpy as np
import pytest

from nncc.errors import NnccError
from nncc.runners import run_on_emulator, run_on_host
from runners.handwritten import words, write_folder

HAS_GCC = pytest.mark.skipif(not shutil.which("arm-none-eabi-gcc"), reason="needs arm-none-eabi-gcc")
RUNNERS = [
    pytest.param(run_on_host, id="host"),
    pytest.param(functools.partial(run_on_emulator, compiler="gcc"), id="gcc", marks=HAS_GCC),
    pytest.param(functools.partial(run_on_emulator, compiler="clang"), id="clang"),
]


@pytest.fixture(params=RUNNERS)
def run(request):
    return request.param


@pytest.mark.parametrize("level", ["-O0", "-Os"])
def test_samples_share_one_arena(run, tmp_path, level):
    folder = write_folder(tmp_path, "*y = arena->words[0] += *x;", init="arena->words[0] = 100;")
    assert run(folder, words(1, 2, 3), flags=[level]).outputs["y"].tolist() == [[101], [103], [106]]


def test_tensors_keep_their_types_and_shapes(run, tmp_path):
    kinds = {"a": ("bool", [3]), "b": ("float16", [2, 3]), "c": ("int8", [0, 4]), "d": ("int64", [])}
    rng = np.random.default_rng(0)
    inputs = {key: rng.integers(0, 3, [2, *shape]).astype(dtype) for key, (dtype, shape) in kinds.items()}
    inputs["b"] = np.asfortranarray(inputs["b"])
    body = "".join(f"memcpy({key}2, {key}, {array[0].nbytes});" for key, array in inputs.items() if array.size)
    folder = write_folder(tmp_path, body, inputs=kinds, outputs={f"{key}2": kind for key, kind in kinds.items()})
    outputs = run(folder, inputs).outputs
    for key, array in inputs.items():
        np.testing.assert_array_equal(outputs[f"{key}2"], array, strict=True)


def test_a_model_with_no_input_runs_once(run, tmp_path):
    assert run(write_folder(tmp_path, "*y = 7;", inputs={}), {}).outputs["y"].tolist() == [[7]]


def test_arena_and_external_memory_start_poisoned(run, tmp_path):
    folder = write_folder(
        tmp_path,
        "y[1] = arena->external[63];",
        outputs={"y": ("uint8", [2])},
        init="arena->external = external->bytes;",
        external_bytes=64,
    )
    assert run(folder, words(0)).outputs["y"].tolist() == [[0xA5, 0xA5]]


def test_the_maths_library_links_whatever_the_names(run, tmp_path):
    folder = write_folder(
        tmp_path / 'it\'s a "folder", $HOME; é',
        "y[0] = sinf(*x); y[1] = (float)pow(*x, *x); y[2] = erff(*x); y[3] = sqrtf(*x);",
        inputs={"x": ("float32", [])},
        outputs={"y": ("float32", [4])},
        name="math",
        prelude="#include <math.h>",
    )
    outputs = run(folder, {"x": np.float32([1.5])}).outputs
    np.testing.assert_allclose(outputs["y"], [[np.sin(1.5), 1.5**1.5, 0.9661051, 1.5**0.5]], rtol=1e-6)


def test_a_status_is_an_error(run, tmp_path):
    with pytest.raises(NnccError, match="net_run returned status -3 on sample 1"):
        run(write_folder(tmp_path, "if (*x) return *x;"), words(0, -3, 0))


def test_a_warning_fails_the_build(run, tmp_path):
    with pytest.raises(NnccError, match=r"(?s)does not build.*forgotten"):
        run(write_folder(tmp_path, "int forgotten;"), words(0))


def test_a_wild_write_is_an_error(run, tmp_path):
    with pytest.raises(NnccError, match=r"crashed: Segmentation fault|failed in net_run: .*write.* at 0x00000010"):
        run(write_folder(tmp_path, "*(volatile int *)(intptr_t)*x = 1;"), words(16))


@pytest.mark.parametrize(
    ("inputs", "message"),
    [
        ({}, r"takes the inputs \['x'\]"),
        ({"x": np.zeros((1, 1), np.int64)}, r"'x' must hold samples of int32 \[1\].*is int64"),
        ({"x": np.zeros(1, np.int32)}, "leading axis"),
        (words(), "at least one"),
    ],
)
def test_wrong_inputs_are_refused(run, tmp_path, inputs, message):
    with pytest.raises(NnccError, match=message):
        run(write_folder(tmp_path, ""), inputs)


@pytest.mark.parametrize("report", [None, "{", "{}", "[]"])
def test_a_folder_with_no_valid_report_is_refused(run, tmp_path, report):
    if report:
        (tmp_path / "report.json").write_text(report)
    with pytest.raises(NnccError, match=r"report\.json.*nncc compile"):
        run(tmp_path, {})
