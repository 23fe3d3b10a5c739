"""Counters, traces and sweeps, and what is refused."""

import csv
import json
import subprocess
import sys
from dataclasses import fields, replace
from xml.etree import ElementTree

import numpy as np
import onnx
import pytest
from hypothesis import given
from hypothesis import strategies as st

import nncc
from nncc_runtime.npu import Hardware
from nncc_runtime.npu.commands import FIRST_OFFSET, Fault
from nncc_runtime.npu.system import System
from npu import rig
from support.checks import samples_for
from support.programs import nncc_output

COMPILED = nncc.compile(rig.chain(4, 8, 4, side=6), target="npu", name="net")
SAMPLES = samples_for(COMPILED, 2)


@pytest.fixture
def folder(tmp_path):
    COMPILED.save(tmp_path)
    np.savez(tmp_path / "in.npz", **SAMPLES)
    return tmp_path


def test_the_reference_script_writes_means_per_inference(folder):
    command = [sys.executable, "-E", "net_reference.py", "in.npz", "-o", "out.npz", "--counters", "counters.json"]
    subprocess.run(command, cwd=folder, check=True)
    counters = json.loads((folder / "counters.json").read_text())
    assert counters["external_read_bytes"] == len(COMPILED.plan.program.image) - FIRST_OFFSET
    assert counters["multiplies"] + counters["skipped_multiplies"] == COMPILED.report["macs"]
    assert [x["name"] for x in counters["layers"]] == [x["name"] for x in COMPILED.report["layers"]]
    for name in ("cycles", "energy_pj"):
        assert sum(layer[name] for layer in counters["layers"]) == pytest.approx(counters[name])


def test_energy_follows_the_table():
    layer = rig.sums(np.ones((3, 5))), rig.sparse((1, 1, 5), 1)
    free = {field.name: 0 for field in fields(Hardware) if field.name.endswith("_pj")}
    assert rig.run(*layer, **free | {"multiply_pj": 2}).energy_pj == 2 * 15
    run = rig.run(*layer, **free | {"external_byte_pj": 3})
    assert run.energy_pj == 3 * run.external_read_bytes


@pytest.mark.parametrize("on", ["reference", "emulator"])
def test_the_trace_covers_an_inference_without_gap_or_overlap(folder, on):
    trace, counters = folder / "trace.json", folder / "counters.json"
    assert "longest stall" in nncc_output("run", folder, "--on", on, "--trace", trace, "--counters", counters)
    events = json.loads(trace.read_text())["traceEvents"]
    slices = [event for event in events if event["ph"] == "X"]
    ends = [0, *(event["ts"] + event["dur"] for event in slices)]
    assert [*(event["ts"] for event in slices), json.loads(counters.read_text())["cycles"]] == ends
    assert {event["tid"] for event in slices} <= {event["tid"] for event in events if event["ph"] == "M"}


def test_only_an_accelerator_can_be_traced(tmp_path):
    nncc.compile(rig.chain(4, 4, side=4)).save(tmp_path)
    assert "--target npu" in nncc_output("run", tmp_path, "--trace", tmp_path / "trace.json", status=1)


def test_explore_writes_a_table_and_a_plot(tmp_path):
    onnx.save(rig.chain(16, 16, 16), model := tmp_path / "net.onnx")
    nncc_output(
        "explore",
        model,
        "--set",
        "pes=16,64",
        "--set",
        "feature_bytes=64,16K",
        "--external-ram",
        "1K",
        "-o",
        tmp_path / "sweep.csv",
    )
    with (tmp_path / "sweep.csv").open() as file:
        rows = {(row["pes"], row["feature_bytes"]): row for row in csv.DictReader(file)}
    assert float(rows["16", "16384"]["cycles"]) > 2 * float(rows["64", "16384"]["cycles"])
    assert "feature_bytes is 64" in rows["16", "64"]["error"]
    assert len(ElementTree.parse(tmp_path / "sweep.svg").findall(".//{*}circle")) == 2 * 2

    assert "Did you mean 'hardware.pes'" in nncc_output("explore", model, "--set", "pe=16", status=1)
    assert "pes is 12" in nncc_output("explore", model, "--set", "pes=16,12", status=1)
    assert "no accelerator" in nncc_output("explore", model, "--target", "portable", status=1)


@pytest.mark.parametrize(
    "line",
    [
        "version = 2",
        "pes = 0",
        "pes = 60",
        "pes = 'many'",
        "streams = 64",
        "feature_port = 0",
        "weight_bytes = 100",
        "accumulator_bytes = 256",
        "local_groups = 1",
        "registers_address = 0x30000000",
        "zero_skipping = 1",
        "multiply_pj = -1",
        "banks = 4",
    ],
)
def test_impossible_hardware_is_refused_by_its_field(tmp_path, line):
    (path := tmp_path / "chip.toml").write_text(f'format_version = 1\nextends = "npu"\n[hardware]\n{line}\n')
    with pytest.raises(nncc.NnccError, match=rf"chip\.toml.*\b{line.split()[0]}\b"):
        nncc.compile(rig.chain(4, 4), target=path)


def test_a_users_file_changes_the_hardware(tmp_path):
    (path := tmp_path / "chip.toml").write_text('format_version = 1\nextends = "npu"\n[hardware]\npes = 16\n')
    assert nncc.compile(rig.chain(4, 4), target=path).plan.program.hardware == replace(rig.DEFAULT, pes=16)


def fault_of(image, hardware=rig.DEFAULT):
    with pytest.raises(Fault, match="offset") as caught:
        System(replace(COMPILED.plan.program, image=image, hardware=hardware)).run_samples(SAMPLES)
    return caught.value


@given(st.data())
def test_any_flipped_bit_of_a_command_is_refused_with_the_commands_offset(data):
    program = COMPILED.plan.program
    image, at = program.image.copy(), data.draw(st.integers(FIRST_OFFSET, len(program.image) - 1))
    image[at] ^= 1 << data.draw(st.integers(0, 7))
    assert fault_of(image).offset == max(layer.command for layer in program.layers if layer.command <= at)


def test_an_image_that_is_cut_short_or_for_other_hardware_is_refused():
    image = COMPILED.plan.program.image
    assert fault_of(image[:100]).offset == 100
    assert fault_of(image[4:]).offset == 0
    assert fault_of(image, replace(rig.DEFAULT, pes=8, accumulator_bytes=64, streams=1)).offset == FIRST_OFFSET


def test_a_damaged_folder_gives_an_error_on_the_reference_and_the_emulator(folder):
    image = folder / "net_runtime" / "image.bin"
    word = f"0x{int.from_bytes(image.read_bytes()[12:16], 'little'):08x}"
    image.write_bytes(image.read_bytes()[:-1] + b"\xff")
    assert f"offset {COMPILED.plan.program.layers[-1].command} " in nncc_output("run", folder, status=1)
    source = folder / "net.c"
    source.write_text(source.read_text().replace(word, "0"))
    assert "offset 12 " in nncc_output("run", folder, "--on", "emulator", status=1)
