import struct
from io import BytesIO

import numpy as np
import pytest

from harken import kaldi
from tests.kaldi.shapes import MADE


def integer(value):
    return struct.pack("<bi", 4, value)


def real(value):
    return struct.pack("<bf", 4, value)


@pytest.mark.parametrize(
    ("function", "data", "expected"),
    [
        (kaldi.read_placeholder, b"FM ", b"FM "),
        (kaldi.read_binary_integer32_token, integer(-1), -1),
        (kaldi.read_binary_integer32_token, struct.pack("<bI", -4, 2**32 - 1), 2**32 - 1),
        (kaldi.read_binary_integer64_token, struct.pack("<bq", 8, -(2**40)), -(2**40)),
        (kaldi.read_binary_float_token, real(0.5), 0.5),
        (kaldi.read_binary_float_token, struct.pack("<bd", 8, 0.1), 0.1),
        (kaldi.read_binary_bool_token, b"T", True),
        (kaldi.read_binary_bool_token, b"F", False),
        (lambda f: kaldi.read_blob(f, 2, np.int32).tolist(), struct.pack("<2i", 1, -2), [1, -2]),
        (lambda f: kaldi.read_token_value(f, b"<Dim>"), b"<Dim> " + integer(7), 7),
        (lambda f: kaldi.read_token_value(f, value_type=np.float32), b"<P> " + real(2), 2.0),
        (lambda f: kaldi.read_token_value(f, b"<TestMode>", bool), b"<TestMode> F", False),
        (
            lambda f: kaldi.read_binary_vector(f).tolist(),
            b"DV " + integer(2) + struct.pack("<2d", 0.1, 2),
            [0.1, 2],
        ),
        (
            lambda f: kaldi.read_binary_vector(f, False, np.int32).tolist(),
            integer(2) + struct.pack("<2i", -3, 3),
            [-3, 3],
        ),
    ],
)
def test_an_item_is_consumed_exactly_and_every_truncation_is_an_error(function, data, expected):
    stream = BytesIO(data + b"<Next> ")
    assert function(stream) == expected
    assert stream.read() == b"<Next> "
    for size in range(len(data)):
        with pytest.raises(kaldi.Error, match=r"byte \d+: expected"):
            function(BytesIO(data[:size]))


@pytest.mark.parametrize("read_token", [True, False])
@pytest.mark.parametrize(("dtype", "method"), [("f4", None), ("f8", None), ("f4", 4), ("f4", 6)])
def test_a_matrix_comes_flat_with_its_shape(dtype, method, read_token, tmp_path):
    kaldi.write_object(
        tmp_path / "m", np.arange(6, dtype=dtype).reshape(2, 3), compression_method=method
    )
    with (tmp_path / "m").open("rb") as stream:
        kaldi.read_placeholder(stream, 2 if read_token else 6 if method else 5)
        values, shape = kaldi.read_binary_matrix(stream, read_token)
        assert (values.tolist(), values.dtype, shape) == ([0, 1, 2, 3, 4, 5], dtype, (2, 3))
        assert not stream.read()


def test_another_token_than_the_one_asked_for_is_an_error():
    with pytest.raises(kaldi.Error, match="byte 0: expected <Dim>, found '<Rank>'"):
        kaldi.read_token_value(BytesIO(b"<Rank> " + integer(1)), b"<Dim>")


def test_learning_information_is_skipped_and_nothing_else():
    run = (
        b"<LearningRateFactor> " + real(1) + b"<MaxNorm> " + real(0) + b"<LearningRate> " + real(2)
    )
    for rest in (b"<LinearParams> FM ", b"FM ", b" x", b""):
        for start in (run, b""):
            stream = BytesIO(start + rest)
            assert kaldi.read_learning_info(stream) is None
            assert stream.read() == rest


def test_tags_inside_numbers_and_arrays_are_not_found():
    stream = BytesIO(
        b"junk<Half<A> FV " + integer(2) + b"<Fake>  <B> \4<no><C> " + integer(2) + b"<Hidden></D> "
    )
    assert [kaldi.find_next_tag(stream) for _ in range(4)] == ["<A>", "<B>", "<C>", "</D>"]
    assert stream.read(1) == b" "
    with pytest.raises(kaldi.Error, match="expected a tag, but the file ends"):
        kaldi.find_next_tag(stream)


@pytest.mark.parametrize("name", ["cnn", "rare", "nnet1", "nnet2"])
def test_a_binary_network_has_the_tags_of_its_text_form(name):
    expected = [word for word in (MADE / f"{name}.txt").read_text().split() if word[0] == "<"]
    with (MADE / f"{name}.raw").open("rb") as stream:
        assert [kaldi.find_next_tag(stream) for _ in expected] == expected
