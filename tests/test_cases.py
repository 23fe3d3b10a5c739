"""Published and purpose-made models, from the folder that --cases names, within the error that each allows."""

import json

import numpy as np
import pytest

from nncc.runners import run_on_emulator, run_on_host, run_on_reference
from support.checks import SANITIZERS, assert_close
from support.programs import nncc_output


def check_case(case, target, folder, flags=("-O2",)):
    facts = json.loads((case / "case.json").read_text())
    inputs, expected = (dict(np.load(case / name)) for name in ("inputs.npz", "expected.npz"))
    nncc_output("compile", case / "model.onnx", "-o", folder, "--target", target, *facts.get("flags", []))
    report = json.loads((folder / "report.json").read_text())
    inputs = {port["name"]: inputs[port["name"]] for port in report["inputs"]}

    reference = run_on_reference(folder, inputs).outputs
    assert_close(reference, {name: expected[name] for name in reference}, facts["max_error"], facts["max_error"])
    for name, want in expected.items():
        unit = np.abs(want).max() if want.dtype.kind == "f" else 1
        assert np.abs(reference[name].astype(np.float64) - want).mean() <= facts.get("mean_error", np.inf) * unit

    run_on = run_on_emulator if report["core"] else run_on_host
    run = run_on(folder, {name: x[:2] for name, x in inputs.items()}, flags=flags)
    assert_close(run.outputs, {name: y[:2] for name, y in reference.items()}, 0, max(2e-4, facts["max_error"]))
    if run.profile:
        assert run.profile.stack_bytes <= report["stack_bytes"]
        assert run.profile.static_ram_bytes == 0


@pytest.mark.cases("tiny/*", "layers/*", "edges/*")
def test_under_the_sanitizers(case, tmp_path):
    check_case(case, "portable", tmp_path, SANITIZERS)


@pytest.mark.cases("real/*", "fashion/fashion_*")
def test_portable(case, tmp_path):
    check_case(case, "portable", tmp_path, ("-O1",))


@pytest.mark.cases("tiny/*", "layers/*", "edges/*")
def test_cortex_m4(case, tmp_path):
    check_case(case, "cortex-m4", tmp_path)


@pytest.mark.cases("edges/*")
@pytest.mark.parametrize("target", ["cortex-m0plus", "rv32imc"])
def test_scalar_cores(case, target, tmp_path):
    check_case(case, target, tmp_path)
