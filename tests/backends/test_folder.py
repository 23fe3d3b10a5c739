"""The output folder: how it builds, what it survives, and what may be in its names."""

import json
import os
import resource
import subprocess
import sys
from pathlib import Path

import numpy as np
import onnx
import pytest

import nncc
from nncc_targets import unit
from support.checks import check
from support.nets import Net, int8_model, small_model
from support.programs import STRICT, contents, nncc_command, run, tool

COMPILERS = [("gcc",), ("clang", "clang-19")]


def run_example(folder, compiler="gcc", *flags):
    sources = [*folder.glob("*.c"), folder / "example" / "main.c"]
    run(compiler, "-std=c99", *STRICT, *flags, "-I", folder, *sources, "-lm", "-o", folder / "check")
    return subprocess.run([folder / "check"], capture_output=True, text=True)


def every_type():
    net = Net()
    x = net.Cast(net.input([1, 2, 9, 40], np.float16), to=onnx.TensorProto.FLOAT)
    y = net.Tanh(net.Conv(x, net.normal(3, 2, 3, 3)))
    rows = net.Gather(net.normal(2, 5), net.input([3], np.int64))
    bits = net.Not(net.input([4], np.bool_))
    halves = net.Cast(y, to=onnx.TensorProto.FLOAT16)
    return net.model(y, halves, net.Log(net.Sub(rows, 1.0)), bits, net.Identity(net.input([2], np.uint8)))


@pytest.mark.parametrize("names", COMPILERS, ids=lambda names: names[0])
@pytest.mark.parametrize("level", ["-O0", "-O1", "-O2", "-O3", "-Os", "-Og"])
@pytest.mark.parametrize("model", [int8_model, every_type])
def test_the_example_passes_at_every_level(tmp_path, model, names, level):
    nncc.compile(model(), name="net").save(tmp_path)
    result = run_example(tmp_path, tool(*names), level, "-pedantic")
    assert (result.returncode, result.stdout) == (0, "net: PASS\n")


def test_the_example_notices_a_wrong_answer(tmp_path):
    nncc.compile(small_model(0), name="net").save(tmp_path / "a")
    nncc.compile(small_model(1), name="net").save(tmp_path / "b")
    (tmp_path / "b" / "net.c").replace(tmp_path / "a" / "net.c")
    result = run_example(tmp_path / "a")
    assert (result.returncode, result.stdout) == (1, "net: FAIL\n")


def test_an_example_whose_input_is_out_of_range_expects_the_error(tmp_path):
    net = Net()
    model = net.model(net.Gather(net.normal(3), net.Add(net.input([2], np.int64), np.int64(7))))
    nncc.compile(model, name="net").save(tmp_path)
    assert "NET_ERROR_INDEX" in (tmp_path / "example" / "main.c").read_text()
    assert run_example(tmp_path).returncode == 0


@pytest.mark.parametrize("name", ["kws", "test", "m"])
def test_cmake_builds_and_tests_it(tmp_path, name):
    folder = tmp_path / "a folder"
    nncc.compile(small_model(), name=name).save(folder)
    run(tool("cmake"), "-S", folder, "-B", tmp_path / "build")
    run("cmake", "--build", tmp_path / "build")
    assert "100% tests passed" in run("ctest", "--test-dir", tmp_path / "build")


def test_two_models_link_into_one_cpp_program(tmp_path):
    nncc.compile(small_model(0), name="one").save(tmp_path / "one")
    nncc.compile(small_model(1), name="two").save(tmp_path / "two")
    (tmp_path / "main.cpp").write_text("""
        #include <cmath>
        #include <math.h>
        #include <stdio.h>
        #include "one.h"
        #include "two.h"
        namespace a {
        #include "one/example/main.c"
        }
        namespace b {
        #include "two/example/main.c"
        }
        int main() { return a::main() + b::main(); }
    """)
    (tmp_path / "CMakeLists.txt").write_text("""
        cmake_minimum_required(VERSION 3.16)
        project(both C CXX)
        add_compile_options(-Wall -Wextra -Werror)
        add_subdirectory(one)
        add_subdirectory(two)
        add_executable(both main.cpp)
        target_link_libraries(both PRIVATE one two)
    """)
    run(tool("cmake"), "-S", tmp_path, "-B", tmp_path / "build")
    run("cmake", "--build", tmp_path / "build")
    assert run(tmp_path / "build" / "both") == "one: PASS\ntwo: PASS\n"


@pytest.mark.parametrize("readable", [0, 1 << 20], ids=["strings", "numbers"])
def test_the_weights_go_to_the_chosen_section(tmp_path, monkeypatch, readable):
    from elftools.elf.elffile import ELFFile

    monkeypatch.setattr(unit, "_READABLE_ELEMENTS", readable)
    nncc.compile(int8_model(), name="net").save(tmp_path)
    assert run_example(tmp_path, "gcc", '-DNET_WEIGHTS_SECTION=".qspi"').returncode == 0
    with (tmp_path / "check").open("rb") as file:
        assert ELFFile(file).get_section_by_name(".qspi")["sh_size"] >= 2 * 4 * 4 * 3 * 3


@pytest.mark.parametrize("names", COMPILERS, ids=lambda names: names[0])
def test_weights_written_as_strings_keep_every_byte(monkeypatch, names):
    monkeypatch.setattr(unit, "_READABLE_ELEMENTS", 0)
    net = Net()
    table = np.concatenate([np.frombuffer(b'??/\x001\\"*/', np.uint8), net.rng.integers(0, 256, 3000, np.uint8)])
    model = net.model(net.BitwiseXor(net.input([len(table)], np.uint8), table))
    check(nncc.compile(model), model, steps=0, compiler=tool(*names), flags=["-O2"])


@pytest.mark.parametrize(
    ("stem", "name"),
    [
        ("int", "int"),
        ("main", "main"),
        ("numpy", "numpy"),
        ("math", "math_model"),
        ("Stdint", "Stdint_model"),
        ("features", "features_model"),
        ("8-bit model (v2).final", "model_8_bit_model_v2_final"),
        ('模型"*\n', "model"),
    ],
)
def test_any_file_stem_gives_a_folder_that_works(tmp_path, stem, name):
    onnx.save(small_model(), tmp_path / f"{stem}.onnx")
    nncc.compile(tmp_path / f"{stem}.onnx").save(tmp_path / "out")
    assert run_example(tmp_path / "out").stdout == f"{name}: PASS\n"
    run(sys.executable, "-c", f"import {name}_reference as r; r.run([1, 2, 3, 4])", cwd=tmp_path / "out")


@pytest.mark.parametrize("name", ["", "2fast", "a-b", "../up", "_x", "größe", "string"])
def test_a_name_that_cannot_work_is_refused_with_one_that_can(name):
    with pytest.raises(nncc.NnccError, match=r"--name: .* Try '\w+'"):
        nncc.compile(small_model(), name=name)


def test_hostile_names_stay_text(tmp_path, hostile_model, hostile_name):
    onnx.save(hostile_model, tmp_path / "net.onnx")
    for command in (("compile", "-o", tmp_path / "out"), ("inspect",), ("verify",)):
        result = nncc_command(command[0], tmp_path / "net.onnx", *command[1:])
        assert result.exit_code == 0
        assert "\x1b" not in result.output
    assert json.loads((tmp_path / "out" / "report.json").read_bytes())["inputs"][0]["name"] == hostile_name

    np.savez(tmp_path / "in.npz", x=np.float32([[-1, 2]]))
    run(sys.executable, tmp_path / "out" / "net_reference.py", tmp_path / "in.npz", "-o", tmp_path / "out.npz")
    assert np.load(tmp_path / "out.npz")[f"{hostile_name}!"].tolist() == [[[0, 2]]]

    (tmp_path / "out" / "example" / "main.c").write_text(
        '#include <stdio.h>\n#include "net.h"\nint main(void) { fputs(NET_INPUT_0_NAME, stdout); }\n'
    )
    assert run_example(tmp_path / "out").stdout == hostile_name


@pytest.mark.parametrize("options", [["--target", "cortex-m4", "--optimize", "ram"], ["--target", "npu"]], ids=str)
def test_the_same_options_give_the_same_bytes(tmp_path, models, options):
    for seed in ("1", "2"):
        command = ("compile", models / "fashion_int8.onnx", "-o", tmp_path / seed, "--project", "zephyr", *options)
        run(sys.executable, "-m", "nncc", *command, env=os.environ | {"PYTHONHASHSEED": seed})
    assert contents(tmp_path / "1") == contents(tmp_path / "2")


def test_a_compile_replaces_its_own_files_and_no_others(tmp_path):
    nncc.compile(small_model(), name="old", project="zephyr").save(tmp_path / "used")
    (tmp_path / "used" / "notes.txt").write_text("mine")
    compiled = nncc.compile(small_model(), name="new")
    compiled.save(tmp_path / "used")
    compiled.save(tmp_path / "fresh")
    assert contents(tmp_path / "used") == contents(tmp_path / "fresh") | {Path("notes.txt"): b"mine"}

    (tmp_path / "CMakeLists.txt").write_text("mine")
    with pytest.raises(nncc.NnccError, match=r"CMakeLists\.txt exists, and nncc did not write it"):
        compiled.save(tmp_path)


def test_a_full_disk_leaves_the_earlier_output_whole(tmp_path):
    onnx.save(int8_model(), tmp_path / "net.onnx")
    nncc.compile(small_model(), name="net").save(tmp_path / "out")
    before = contents(tmp_path / "out")
    result = subprocess.run(
        [sys.executable, "-B", "-m", "nncc", "compile", tmp_path / "net.onnx", "-o", tmp_path / "out"],
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (5000, 5000)),
        capture_output=True,
        text=True,
    )
    assert result.returncode == 1
    assert result.stderr.startswith("Error: cannot write")
    assert contents(tmp_path / "out") == before


@pytest.mark.parametrize("share", [0, 0.25, 0.5, 0.75, 1])
def test_an_interruption_leaves_the_earlier_output_whole(tmp_path, monkeypatch, share):
    nncc.compile(small_model(0), name="net").save(tmp_path)
    before, right, moves = contents(tmp_path), Path.replace, []

    def move(source, destination):
        right(source, destination)
        moves.append(source)
        if len(moves) == max(1, int(2 * len(before) * share)):
            raise KeyboardInterrupt

    monkeypatch.setattr(Path, "replace", move)
    with pytest.raises(KeyboardInterrupt):
        nncc.compile(small_model(1), name="net").save(tmp_path)
    assert contents(tmp_path) == before


def test_being_terminated_is_an_interruption(tmp_path):
    onnx.save(int8_model(), tmp_path / "net.onnx")
    nncc.compile(small_model(), name="net").save(tmp_path / "out")
    before = contents(tmp_path / "out")
    script = """if True:
        import pathlib, signal
        from nncc.cli import main
        right = pathlib.Path.replace
        def move(source, destination):
            pathlib.Path.replace = right
            right(source, destination)
            signal.raise_signal(signal.SIGTERM)
        pathlib.Path.replace = move
        main(["compile", "net.onnx", "-o", "out"])
    """
    paths = os.pathsep.join(map(os.path.abspath, sys.path))
    result = subprocess.run([sys.executable, "-c", script], cwd=tmp_path, env=os.environ | {"PYTHONPATH": paths})
    assert result.returncode == 1
    assert contents(tmp_path / "out") == before
