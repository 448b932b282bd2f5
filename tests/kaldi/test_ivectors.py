import numpy as np
import pytest

from harken import kaldi
from harken.errors import DataError
from harken.kaldi.ivectors import FILES, IvectorExtractor, IvectorOptions
from tests.kaldi.extractors import CASES, MADE

PATHS = {name: MADE / name for name in FILES}
SPLICING = {"left_context": 1, "right_context": 1}


def values(name):
    return [value for _, value in kaldi.read_table(f"ark:{MADE / name}")]


@pytest.mark.parametrize(
    "form", [{}, {"final.ie": MADE / "ie.txt", "final.dubm": MADE / "dubm.txt"}]
)
@pytest.mark.parametrize("case", CASES)
def test_i_vectors_equal_kaldis(case, form):
    options = IvectorOptions(**CASES[case][0], **SPLICING, cmvn=CASES[case][1])
    ivectors = IvectorExtractor(PATHS | form, options, 23).extract(values("feats.ark"))
    for ours, theirs in zip(ivectors, values(f"{case}.ark"), strict=True):
        np.testing.assert_allclose(ours, theirs, atol=2e-3, rtol=1e-4)


def test_files_that_do_not_fit_together_are_named():
    with pytest.raises(DataError, match=r"final\.mat has the shape"):
        IvectorExtractor(PATHS, IvectorOptions(), 23)
    with pytest.raises(DataError, match="frames with 40 values"):
        IvectorExtractor(PATHS, IvectorOptions(**SPLICING), 40)


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@pytest.mark.parametrize("name", FILES)
def test_damaged_files_give_only_our_error(name, tmp_path):
    random, data, frames = np.random.default_rng(0), PATHS[name].read_bytes(), values("feats.ark")
    for turn in range(150):
        offset = random.integers(len(data) - 2)
        rest = b"\xff" + data[offset + 1 :] if turn % 2 else b""
        (tmp_path / name).write_bytes(data[:offset] + rest)
        try:
            extractor = IvectorExtractor(
                PATHS | {name: tmp_path / name}, IvectorOptions(**SPLICING), 23
            )
        except DataError:
            continue
        assert turn % 2
        assert next(extractor.extract(frames)).shape[1] == 4
