"""WeNet's and PaddleSpeech's checkpoints. Those in `made` come from their own code."""

import collections
import json
import os
import pickle
import shutil
from pathlib import Path

import numpy as np
import pytest
import torch
import yaml

import harken
from harken.errors import DataError
from harken.foreign.pickles import read_paddle, read_pytorch
from harken.models.network import load_network
from harken.models.opening import open_model
from harken.settings import merge
from harken.text import make_tokenizer
from tests.tones import say

pytestmark = pytest.mark.usefixtures("hears_tones")

MADE = Path(__file__).parent / "made"
FAMILIES = {
    **dict.fromkeys(("wenet-conv2d6", "wenet-conv2d8", "paddle-u2", "paddle-u2pp"), "u2"),
    "paddle-st": "u2_st",
    "paddle-lstm": "ds2",
    "paddle-gru": "ds2",
}


@torch.no_grad()
def assert_gives_their_outputs(model, name):
    network = load_network(spec := open_model(model), "cpu")
    stored = {
        key: torch.tensor(each) for key, each in np.load(MADE / name / "expected.npz").items()
    }
    features, inputs = stored.pop("features"), stored.pop("inputs")
    frames, lengths = network.encoder(features, torch.tensor([features.shape[1]]))
    assert lengths.item() == frames.shape[1] and stored
    for key, theirs in stored.items():
        head = getattr(network, key)
        ours = (
            head(frames).log_softmax(-1)
            if "ctc" in key
            else head(inputs, head.project_memory(frames, lengths))[0]
        )
        torch.testing.assert_close(ours, theirs, atol=2e-5, rtol=0)
    return spec


def edit_yaml(path, **changes):
    path.write_text(yaml.safe_dump(merge(yaml.safe_load(path.read_text()), changes)))


@pytest.mark.parametrize("name", FAMILIES)
def test_a_checkpoint_gives_its_toolkits_outputs_also_once_imported(name, harken_cli, tmp_path):
    source = shutil.copytree(MADE / name, tmp_path / "source")
    spec = assert_gives_their_outputs(source, name)
    assert (spec.family, spec.tokenizer.decode([3, 2, 4, 6])) == (FAMILIES[name], "a b")
    said = harken.load(source).transcribe(say("do re"), 8000)
    assert json.loads(harken_cli("inspect", source, "--json").out)["family"] == spec.family
    harken_cli("import", source, tmp_path / "model")
    shutil.rmtree(source)
    assert_gives_their_outputs(tmp_path / "model", name)
    assert harken.load(tmp_path / "model").transcribe(say("do re"), 8000) == said


def test_a_paddle_experiment_has_its_pieces_in_files(harken_cli, tmp_path):
    config = yaml.safe_load((MADE / "paddle-u2/model.yaml").read_text())
    steps = config["preprocess_config"]["process"]
    texts = {"data/mean_std.json": json.dumps(steps[1]["cmvn_path"])}
    steps[1]["cmvn_path"] = "data/mean_std.json"
    texts["data/lang_char/vocab.txt"] = "\n".join(config["vocab_filepath"][1:-1]) + "\n"
    texts["conf/preprocess.yaml"] = yaml.safe_dump({"process": steps})
    named = {
        "vocab_filepath": "data/lang_char/vocab.txt",
        "preprocess_config": "conf/preprocess.yaml",
    }
    texts |= {
        "conf/conformer.yaml": yaml.safe_dump(config | named),
        "exp/a/checkpoints/3.pdparams": "",
    }
    for name, text in texts.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    shutil.copy(MADE / "paddle-u2/avg_1.pdparams", tmp_path / "exp/a/checkpoints")
    command = "import", tmp_path / "exp/a", tmp_path / "model"
    assert "--config" in harken_cli(*command, status=1).err
    assert "takes no --graph" in harken_cli(*command, "--graph", "g", status=1).err
    harken_cli(*command, "--config", tmp_path / "conf/conformer.yaml")
    assert_gives_their_outputs(tmp_path / "model", "paddle-u2")


def test_wenets_pieces_and_han_characters_are_split_as_there(tmp_path):
    folder = shutil.copytree(MADE / "wenet-conv2d6", tmp_path / "model")
    (folder / "units.txt").write_text("<blank> 0\n<unk> 1\n▁AB 2\n你 3\n好 4\nB 5\n<sos/eos> 6\n")
    with pytest.raises(DataError, match="the SentencePiece model"):
        open_model(folder)
    make_tokenizer(["AB AB B"], "sentencepiece").save(tmp_path)
    shutil.copy(tmp_path / "sentencepiece.model", folder / "unigram5000.model")
    tokenizer = open_model(folder).tokenizer
    assert tokenizer.encode("你好AB 你") == [3, 4, 2, 3]
    assert tokenizer.decode([3, 4, 2, 5]) == "你好 ABB"


NAME = "encoder.encoders.0.self_attn.linear_k.weight"


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda own: own.pop(NAME), f"lacks {NAME}"),
        (
            lambda own: own.update({"encoder.adapter": torch.ones(1)}),
            "no place for encoder.adapter",
        ),
        (lambda own: own.update({NAME: torch.ones(4, 16)}), f"{NAME} is [4, 16]"),
        (lambda own: own[NAME].fill_(torch.nan), "NaN"),
        (lambda own: own.pop("encoder.global_cmvn.istd"), "lacks encoder.global_cmvn.istd"),
        (lambda own: own.update({"epoch": 3}), "'epoch' is no plain tensor"),
    ],
)
def test_a_wrong_weight_is_named_and_nothing_is_written(change, message, harken_cli, tmp_path):
    folder = shutil.copytree(MADE / "wenet-conv2d6", tmp_path / "source")
    change(weights := torch.load(folder / "final.pt"))
    torch.save(weights, folder / "final.pt")
    assert message in harken_cli("import", folder, tmp_path / "model", status=1).err
    assert not (tmp_path / "model").exists()


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"encoder": "branchformer"}, "encoder is 'branchformer'"),
        ({"model": "paraformer"}, "model is 'paraformer'"),
        ({"encoder_conf": {"activation_type": "gelu"}}, "activation_type is 'gelu'"),
        ({"encoder_conf": {"novelty": 1}}, "encoder_conf.novelty is unknown"),
        ({"encoder_conf": {"num_blocks": "many"}}, "blocks is 'many'"),
        ({"dataset_conf": {"feats_type": "mfcc"}}, "feats_type is 'mfcc'"),
        ({"tokenizer_conf": {"special_tokens": {"<sos>": 2}}}, "<sos> and <eos> differ"),
    ],
)
def test_another_network_is_refused_by_its_key(changes, message, harken_cli, tmp_path):
    folder = shutil.copytree(MADE / "wenet-conv2d6", tmp_path / "source")
    edit_yaml(folder / "train.yaml", **changes)
    said = harken_cli("inspect", folder, status=1).err
    assert message in said and said.count("\n") == 1


class Trap:
    def __init__(self, path):
        self.path = str(path)

    def __reduce__(self):
        return os.mkdir, (self.path,)


@pytest.mark.parametrize("read", [read_paddle, read_pytorch])
def test_a_pickle_with_code_is_refused_unrun(read, tmp_path):
    stored, path = {"weight": Trap(tmp_path / "ran")}, tmp_path / "checkpoint"
    if read is read_pytorch:
        torch.save(stored, path)
    else:
        path.write_bytes(pickle.dumps(stored))
    with pytest.raises(DataError, match="was not run"):
        read(path)
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize("protocol", [2, 3, 4, 5])
def test_numpys_pickles_are_read_as_numpy_reads_them(protocol, tmp_path):
    whole = np.arange(6, dtype="f4").reshape(2, 3)
    arrays = collections.OrderedDict(
        a=whole, b=np.asfortranarray(whole), c=whole.astype(">f8"), d=np.array(3), e=whole[:0]
    )
    pieces = {"UnpackBigParamInfor@@": {"f": {"OriginShape": (2, 3), "slices": ["f@@.0", "f@@.1"]}}}
    pieces |= {"f@@.0": whole[0], "f@@.1": whole[1]}
    (path := tmp_path / "a.pdparams").write_bytes(pickle.dumps(arrays | pieces, protocol))
    assert {name: each.tolist() for name, each in read_paddle(path).items()} == {
        name: each.tolist() for name, each in (arrays | {"f": whole}).items()
    }
    path.write_bytes(pickle.dumps({"a": np.array([None])}, protocol))
    with pytest.raises(DataError, match="was not run"):
        read_paddle(path)


def test_a_file_of_paddle_3_is_read():
    assert read_paddle(MADE / "linear-3.3.pdparams")["weight"].tolist() == [[0, 1], [2, 3], [4, 5]]


@pytest.mark.parametrize(
    ("read", "name"),
    [(read_paddle, "linear-3.3.pdparams"), (read_pytorch, "wenet-conv2d6/final.pt")],
)
def test_a_damaged_checkpoint_gives_only_our_error(read, name, tmp_path):
    random, whole, refused = np.random.default_rng(0), (MADE / name).read_bytes(), 0
    for _ in range(60):
        data = bytearray(whole[: random.choice([len(whole), random.integers(1, len(whole))])])
        data[random.integers(min(len(data), 2000))] = random.integers(256)
        (tmp_path / "damaged").write_bytes(data)
        try:
            read(tmp_path / "damaged")
        except DataError:
            refused += 1
    assert refused > 30
