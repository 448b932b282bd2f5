"""Damaged files give a result or our own error: nothing else, and no warning."""

import os
import random
import re
from pathlib import Path

import numpy as np
import pytest
import torch

from harken import kaldi
from tests.kaldi.shapes import MADE
from tests.kaldi.test_tables import FST_TEXT

pytestmark = pytest.mark.filterwarnings("error")

ROUNDS = int(os.environ.get("HARKEN_FUZZ_ROUNDS", "60"))
NUMBERS = [0, 1, -1, 2, 7, 1000, 10**6, 2**31 - 1, -(2**31)]
TRANSITIONS = b"""<TransitionModel> <Topology> <TopologyEntry> <ForPhones> 1 2 </ForPhones>
<State> 0 <PdfClass> 0 <Transition> 0 0.5 <Transition> 1 0.5 </State> <State> 1 </State>
</TopologyEntry> </Topology> <Triples> 2 1 0 0 2 0 1 </Triples>
<LogProbs> [ 0 -0.7 -0.7 -0.7 -0.7 ] </LogProbs> </TransitionModel> """


def damaged(data, seed):
    """Yield damaged copies. Most changes hit tags and numbers, since most bytes are weights."""
    rng = random.Random(seed)
    numbers = list(
        re.finditer(rb"(?<=\x04)....|(?<=[>=(,] )-?\d+\b(?!\.)|(?<==)\d+", data, re.DOTALL)
    )
    tags = list(re.finditer(rb"<[\w/!]+> |[\w-]+[(=]|\[|\]|[FDC][MV]", data))
    for _ in range(ROUNDS):
        start, kind = rng.randrange(len(data)), rng.randrange(6)
        end, new = start + 1, rng.randbytes(1)
        if kind == 0:
            end, new = len(data), b""
        elif kind == 1:
            end, new = start + rng.randrange(20), rng.randbytes(rng.randrange(5))
        elif kind == 2 and tags:
            start, end = rng.choice(tags).span()
            new = rng.choice([b"", rng.choice(tags)[0]])
        elif kind < 5 and numbers:
            (start, end), number = rng.choice(numbers).span(), rng.choice(NUMBERS)
            is_binary = data[start - 1] == 4
            new = number.to_bytes(4, "little", signed=True) if is_binary else b"%d" % number
        yield data[:start] + new + data[end:]


def refusals(data, path, use):
    count = 0
    path.write_bytes(data)
    use(path)
    for variant in damaged(data, path.name):
        path.write_bytes(variant)
        try:
            use(path)
        except kaldi.Error as error:
            assert path.name in str(error) and len(str(error)) < 1000
            count += 1
    return count


@pytest.mark.parametrize(
    "model", sorted([*MADE.glob("*.raw"), *MADE.glob("*.txt")]), ids=lambda p: p.name
)
def test_networks(model, tmp_path):
    def load_and_run(path):
        try:
            network = kaldi.load_nnet(path)
        except ValueError as error:  # the damage may have renamed the output
            raise kaldi.Error(str(error)) if "has no node" in str(error) else error from None
        ivector = torch.zeros(2, network.ivector_dim) if network.ivector_dim else None
        output = network(torch.zeros(2, 5, network.input_dim), ivector)
        assert output.shape == (2, 5, network.output_dim)

    assert refusals(model.read_bytes(), tmp_path / model.name, load_and_run) > ROUNDS / 4


def test_transition_models(tmp_path):
    (tmp_path / "final.mdl").write_bytes(TRANSITIONS)
    assert kaldi.read_transition_model(tmp_path / "final.mdl").pdfs.tolist() == [-1, 0, 0, 1, 1]
    assert refusals(TRANSITIONS, tmp_path / "final.mdl", kaldi.read_transition_model) > ROUNDS / 4


@pytest.mark.parametrize("form", ["ark", "ark,t"])
@pytest.mark.parametrize(
    "kind", ["matrix", 2, 3, 5, "vector", "integers", "posterior", "wave", "fst"]
)
def test_tables(kind, form, tmp_path):
    (tmp_path / "fst.txt").write_text(FST_TEXT)
    value = {
        "vector": np.float64([1, 2.5]),
        "integers": [1, 2, 3],
        "posterior": [[(1, 0.5), (2, 0.5)], [(3, 1.0)]],
        "wave": kaldi.Wave(np.int16([[1, 2, 3]]), 8000),
        "fst": kaldi.read_object(tmp_path / "fst.txt", "fst"),
    }.get(kind, np.float32([[1, 2], [3, 4.5]]))
    path, method = tmp_path / f"{kind}.ark", kind if isinstance(kind, int) else None
    with kaldi.TableWriter(f"{form}:{path}", compression_method=method) as writer:
        writer.write("a", value)
        writer.write("b", value)
    assert refusals(path.read_bytes(), path, lambda path: list(kaldi.read_table(f"ark:{path}")))


@pytest.mark.full
@pytest.mark.parametrize(
    "name",
    [
        "nnet/nnet3-tdnnf/final.mdl",
        "nnet/nnet2-pnorm/final.mdl",
        "nnet/nnet1-parallel/model.nnet",
        "tables/const_aligned.fst",
        "tables/symbols.fst",
    ],
)
def test_files_from_recipes(name, outside_data, tmp_path):
    data = (outside_data / "fixtures/kaldi" / name).read_bytes()
    use = kaldi.read_object if name.endswith(".fst") else kaldi.read_transition_model
    assert refusals(
        data, tmp_path / Path(name).name, use if "nnet1" not in name else kaldi.load_nnet
    )
