"""Whole models on the vector targets, and the runs under QEMU."""

import shutil

import numpy as np
import pytest

import nncc
from nncc.errors import NnccError
from nncc.runners import run_on_emulator
from runners.handwritten import words, write_folder
from support.checks import assert_close, run_c, samples_for
from test_cases import check_case

pytestmark = pytest.mark.skipif(not all(map(shutil.which, ["qemu-system-arm", "qemu-aarch64"])), reason="needs QEMU")
TARGETS = ["cortex-m55", "host", "aarch64"]


@pytest.mark.parametrize("target", TARGETS)
def test_the_example_gives_the_bits_of_portable_code(models, target):
    portable = nncc.compile(models / "fashion_int8.onnx")
    compiled, samples = nncc.compile(models / "fashion_int8.onnx", target=target), samples_for(portable)
    run = run_c(compiled, samples, flags=["-O2"])
    assert_close(run.outputs, portable.run(samples))
    if target == "cortex-m55":
        assert compiled.report["cycles"] == pytest.approx(run.profile.cycles, rel=0.1)
        assert 0 < run.profile.stack_bytes <= compiled.report["stack_bytes"]


@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.cases("edges/*")
def test_edges(case, target, tmp_path):
    check_case(case, target, tmp_path, ("-O1",))


def test_the_profile_counts_instructions(tmp_path):
    body = 'NET_LAYER_BEGIN(0); __asm__ volatile(".rept 1000\\nnop\\n.endr"); NET_LAYER_END(0);'
    folder = write_folder(tmp_path, body, core="cortex-m55", layers=["nops"])
    (layer,) = run_on_emulator(folder, words(1, 2)).profile.layers
    assert layer.instructions == pytest.approx(1000, abs=3)


@pytest.mark.parametrize("core", ["cortex-m55", "aarch64"])
def test_a_fault_and_a_status_are_reported(tmp_path, core):
    folder = write_folder(tmp_path, "if (*x) __builtin_trap(); return 7;", core=core)
    with pytest.raises(NnccError, match="crashed"):
        run_on_emulator(folder, words(1))
    with pytest.raises(NnccError, match="status 7"):
        run_on_emulator(folder, words(0))


@pytest.mark.parametrize(("core", "package"), [("cortex-m55", "qemu-system-arm"), ("aarch64", "qemu-user")])
def test_without_qemu(tmp_path, monkeypatch, core, package):
    monkeypatch.setenv("PATH", str(tmp_path))
    with pytest.raises(NnccError, match=f"Install QEMU.*{package}"):
        run_on_emulator(write_folder(tmp_path, "", core=core), {"x": np.zeros((1, 1), np.int32)})
