import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays

from nncc_runtime.data import DataError, Spec, as_samples, read_labelled, read_samples
from nncc_runtime.sheets import read_sheet
from nncc_runtime.types import FLOAT32, INT8, TensorType

VECTOR = Spec("in", TensorType(FLOAT32, (1, 3)))
STEPS = Spec("in", TensorType(INT8, (1, 3)), scale=0.5, zero_point=10)
IMAGE = Spec("in", TensorType(FLOAT32, (1, 1, 2, 3)))
VALUES = [[[0.5, -1.25, 3]], [[4, 0.125, -600]]]


@pytest.fixture
def read(tmp_path):
    def read(text, spec=VECTOR, encoding="utf-8"):
        (tmp_path / "data.csv").write_bytes(text.encode(encoding))
        samples, labels = read_labelled(tmp_path / "data.csv", [spec])
        return samples["in"].tolist() if labels is None else (samples["in"].tolist(), labels.tolist())

    return read


@pytest.mark.parametrize(
    "text",
    [
        "0.5,-1.25,3\n4,0.125,-600",
        "\ufeff0.5,-1.25,3\r\n4,0.125,-600\r\n",
        "Samples of May\n\na;b;c\n0,5;-1,25;3\n;;\n4;0,125;-6E2\n\n",
        'sep=,\n"0.5","-1.25","3",,\n"4","0.125","-600",,\n',
        "x\ty\tz\n0.5\t-1.25\t3\n4\t0.125\t-600\n",
        "# from savetxt\n5.0e-01 -1.25e+00 3.0e+00\n4.0e+00 1.25e-01 -6.0e+02\n",
        ",0,1,2\n0,0.5,-1.25,3\n1,4,0.125,-600\n",
        "0,1,2\n0.5,-1.25,3\n4,0.125,-600\n",
    ],
)
def test_every_way_to_save_a_table_gives_the_same_samples(read, text):
    assert read(text) == VALUES


@given(arrays(np.float32, st.tuples(st.integers(1, 3), st.integers(1, 3))), st.sampled_from(",;\t "))
def test_numbers_survive_a_round_trip(values, delimiter):
    text = "\n".join(delimiter.join(map(repr, row)) for row in values.tolist())
    np.testing.assert_array_equal(read_sheet(text)[0], values)


def test_a_headed_column_holds_the_labels(read):
    assert read("label,a,b,c\n2,0.5,-1.25,3\n0,4,0.125,-600\n") == (VALUES, [2, 0])


@pytest.mark.parametrize("text", ["1,2,3\n4,5,6\n", "1\n2\n3\n4\n5\n6\n", "1,2,3,4,5,6\n"])
def test_the_rows_may_be_one_sample(read, text):
    assert read(text, IMAGE) == [[[[[1, 2, 3], [4, 5, 6]]]]]


def test_an_int8_input_takes_steps_or_real_values(read):
    assert read("1,-2,3\n", STEPS) == [[[1, -2, 3]]]
    assert read("1,-2,3.5\n", STEPS) == [[[12, 6, 17]]]


@pytest.mark.parametrize(
    ("text", "spec", "cause"),
    [
        ("1,2,3\n4,n/a,6\n", VECTOR, "line 2, column 2 holds 'n/a'"),
        ("1,2,3\n4,5\n", VECTOR, "line 2, column 3 is empty"),
        ("1,234;2;3\n", VECTOR, "decimals or thousands"),
        ("1,5;1.200;3\n", VECTOR, "decimals or thousands"),
        ("0,1,2\n3,4,5\n", VECTOR, "a heading or a sample"),
        ("1,2,3,4\n", VECTOR, "1 rows of 4 numbers"),
        ("1,2\n3,4\n5,6\n", IMAGE, "3 rows of 2 numbers"),
        ("a,b,c\n", VECTOR, "no numbers"),
        ("1.0,2.0,3.0\n", STEPS, "real values or the int8 steps"),
        ("1,2,300\n", STEPS, "cannot hold 300"),
    ],
)
def test_what_is_unclear_is_named(read, text, spec, cause):
    with pytest.raises(DataError, match=f"data.csv.*{cause}"):
        read(text, spec)


def test_another_encoding_is_named(read):
    with pytest.raises(DataError, match="not UTF-8"):
        read("1,2,3\n", encoding="utf-16")


@pytest.mark.parametrize("shape", [(4, 1, 1, 2, 3), (4, 1, 2, 3), (4, 2, 3), (4, 2, 3, 1)])
def test_axes_of_one_element_may_be_left_out(tmp_path, shape):
    values = np.arange(24.0).reshape(shape)
    np.save(tmp_path / "a.npy", values)
    np.savez(tmp_path / "b.npz", values)
    np.savez_compressed(tmp_path / "c.npz", x=values, y=np.arange(4))
    for path in tmp_path.iterdir():
        samples = read_samples(path, [IMAGE])["in"]
        assert samples.dtype == np.float32
        np.testing.assert_array_equal(samples, values.reshape(4, 1, 1, 2, 3))


def test_other_axes_are_never_reordered():
    with pytest.raises(DataError, match=r"shaped \[4, 3, 2\]"):
        as_samples(np.zeros((4, 3, 2)), [IMAGE])


@pytest.mark.parametrize("content", [b"", b"PK\x03\x04 cut short", b"\x80\x04 a pickle"])
def test_a_broken_file_is_named(tmp_path, content):
    (tmp_path / "data.npz").write_bytes(content)
    with pytest.raises(DataError, match=r"data\.npz: it is no \.npz"):
        read_samples(tmp_path / "data.npz", [VECTOR])
