import shutil
from dataclasses import replace

import pytest

import nncc
from nncc.api import find_target
from support.checks import assert_close, check, run_c, samples_for
from support.nets import int8_model

HEAD = 'format_version = 1\nextends = "cortex-m4"\n'


@pytest.fixture
def board(tmp_path):
    def write(text, stem="board", encoding="utf-8"):
        (tmp_path / f"{stem}.toml").write_bytes(text.encode(encoding))
        return tmp_path / f"{stem}.toml"

    return write


@pytest.mark.parametrize("saved", [str, lambda text: "\ufeff" + text.replace("\n", "\r\n")])
def test_it_changes_only_what_it_names(board, saved):
    base = find_target("cortex-m4")
    target = find_target(board(saved(HEAD + "[costs]\nload = 3\n")))
    assert target == replace(base, name="board", costs=replace(base.costs, load=3))


def test_it_steers_the_compile_and_its_name_stays_text(board):
    model = int8_model()
    compiled = nncc.compile(model, target=board(HEAD + 'name = "a */ b"\nkernels = ["portable"]\n'))
    assert compiled.report["cycles"] > nncc.compile(model, target="cortex-m4").report["cycles"]
    check(compiled, model)


@pytest.mark.parametrize("file", ["fashion.onnx", "fashion_int8.onnx"])
def test_a_core_with_no_floating_point_unit_and_few_registers(board, models, file):
    compiled = nncc.compile(models / file, target=board(HEAD + "float_registers = 0\nregisters = 2\n"))
    samples = samples_for(compiled, 1)
    assert "fpu" not in {layer["kernel"] for layer in compiled.report["layers"]}
    assert_close(run_c(compiled, samples).outputs, compiled.run(samples))


@pytest.mark.skipif(not shutil.which("arm-none-eabi-gcc"), reason="needs arm-none-eabi-gcc")
def test_float_kernels_say_that_they_need_the_floating_point_unit(models):
    compiled = nncc.compile(models / "fashion.onnx", target="cortex-m4")
    with pytest.raises(nncc.NnccError, match="float_registers = 0"):
        run_c(compiled, samples_for(compiled, 1), flags=["-mfloat-abi=soft"])


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (HEAD + "regsters = 8", "no key 'regsters'. Did you mean 'registers'"),
        (HEAD + "[costs]\nzzz = 1", "no key 'costs.zzz'. The keys here are load"),
        (HEAD + "costs = 3", "costs is 3, but must be a table"),
        (HEAD + 'registers = "8"', "registers is '8', but must be a whole number"),
        (HEAD + "registers = true", "registers is True"),
        (HEAD + "[costs]\nload = -1", "costs.load is -1"),
        (HEAD + "[costs]\nload = nan", "costs.load is nan"),
        (HEAD + 'kernels = ["os", "portable"]', "kernels is"),
        (HEAD + 'kernels = ["cortex_m"]', "with 'portable'"),
        (HEAD + 'core = "z80"', "core is 'z80'"),
        (HEAD + "load 3", "line 3"),
        ('format_version = 1\nextends = "npu"\n[hardware]\npes = 0', r"\[hardware\].*pes"),
        ('format_version = 2\nextends = "cortex-m4"', "format_version is 2"),
        ('format_version = 1\nextends = "m4"', "extends is 'm4', but must be one of .*cortex-m4"),
        ('extends = "cortex-m4"', "no format_version"),
    ],
)
def test_a_wrong_key_or_value_is_named(board, text, cause):
    with pytest.raises(nncc.NnccError, match=rf"board\.toml: .*{cause}"):
        find_target(board(text))


def test_a_file_that_cannot_be_read_is_named(board, tmp_path):
    with pytest.raises(nncc.NnccError, match="not UTF-8"):
        find_target(board(HEAD, encoding="utf-16"))
    with pytest.raises(nncc.NnccError, match=r"cannot read .*lost\.toml"):
        find_target(tmp_path / "lost.toml")
