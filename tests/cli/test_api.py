"""Whatever the Python API is given, it answers with `NnccError`."""

import json

import numpy as np
import pytest

import nncc
from nncc import passes
from nncc.runners import run_on_host, run_on_reference
from support.checks import samples_for
from support.nets import small_model


@pytest.mark.parametrize(
    ("option", "value"),
    [
        ("ram", "64K"),
        ("ram", -1),
        ("flash", True),
        ("external_ram", 1.5),
        ("target", None),
        ("name", 3),
        ("shape", [1, 3]),
        ("shape", {"x0": 5}),
        ("shape", {"x0": "1,3"}),
        ("const", {"x0": None}),
        ("const", {"x0": [[1], [1, 2]]}),
        ("state", "h=hn"),
        ("optimise", "ram"),
    ],
)
def test_a_wrong_option_is_named(option, value):
    with pytest.raises(nncc.NnccError, match=option):
        nncc.compile(small_model(), **{option: value})


@pytest.mark.parametrize("model", [None, b"\x08\x07", small_model().graph, "a\0b"], ids=type)
def test_what_is_no_model(model):
    with pytest.raises(nncc.NnccError, match="Give the path"):
        nncc.compile(model)


def test_numpy_integers_are_sizes():
    assert nncc.compile(small_model(), ram=np.int64(1 << 20)).report == nncc.compile(small_model(), ram=1 << 20).report


def test_ragged_inputs():
    with pytest.raises(nncc.NnccError, match="no array of numbers"):
        nncc.compile(small_model()).run([[1], [1, 2]])


@pytest.mark.parametrize("run", [run_on_reference, run_on_host])
def test_a_folder_of_another_format_is_refused(run, tmp_path):
    compiled = nncc.compile(small_model())
    compiled.save(tmp_path)
    (tmp_path / "report.json").write_text(json.dumps({"format_version": 99}))
    with pytest.raises(nncc.NnccError, match="format_version 99"):
        run(tmp_path, samples_for(compiled))


@pytest.mark.parametrize("length", [0, 1, 200])
def test_a_damaged_reference_is_refused(length, tmp_path):
    compiled = nncc.compile(small_model())
    compiled.save(tmp_path)
    program = tmp_path / "model_runtime" / "program.npz"
    program.write_bytes(program.read_bytes()[:length])
    with pytest.raises(nncc.NnccError, match="Compile the model again"):
        run_on_reference(tmp_path, samples_for(compiled))


def test_running_out_of_memory_is_an_error_like_any_other(monkeypatch):
    monkeypatch.setitem(passes.PASSES, "fuse", lambda graph: np.empty(1 << 60, np.int8))
    with pytest.raises(nncc.NnccError, match="too large for this machine's memory"):
        nncc.compile(small_model())
