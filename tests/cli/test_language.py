"""Language models and hotwords, through the commands."""

import json
import shutil

import numpy as np
import pytest
import soundfile
import torch

import harken
from harken.models.folder import load_spec
from harken.models.lm.scorer import NeuralScorer
from harken.models.network import load_network
from harken.models.tensor_files import read_tensors
from harken.search.fusion import text_scores
from tests.tones import TINY, read_manifest, say

BEAM_SEARCHES = [
    "attention_rescoring",
    "joint_ctc_attention",
    "attention",
    "ctc_prefix_beam_search",
    "graph_search",
]


@pytest.fixture
def clip(tmp_path):
    soundfile.write(tmp_path / "clip.wav", say("mi"), 8000)
    return tmp_path / "clip.wav"


@pytest.fixture
def lm(tones, harken_cli, tmp_path):
    harken_cli("lm", tones.train, tmp_path / "lm.arpa.gz", "--order", 2)
    return tmp_path / "lm.arpa.gz"


@pytest.mark.parametrize("method", BEAM_SEARCHES)
def test_a_heavy_language_model_or_hotword_outvotes_the_sound(
    method, trained_run, clip, lm, harken_cli, tmp_path
):
    (tmp_path / "text").write_text("fa\n" * 200 + "do re mi\n")
    harken_cli("lm", tmp_path / "text", tmp_path / "fa.arpa")
    (tmp_path / "hot").write_text("re 40\n")
    command = "transcribe", trained_run, clip, "--method", method
    assert harken_cli(*command, "--lm", lm).out == "mi\n"
    assert harken_cli(*command, "--lm", tmp_path / "fa.arpa", "--alpha", 20).out == "fa\n"
    assert "re" in harken_cli(*command, "--lm", lm, "--hotwords", tmp_path / "hot").out


def test_hotwords_of_one_call_do_not_stay(trained_run, clip):
    recognizer = harken.load(trained_run)
    assert "re" in recognizer.transcribe(clip, hotwords={"re": 40}).text
    assert recognizer.transcribe(clip).text == "mi"


def test_tuned_weights_come_back_only_for_their_language_model(
    trained_run, tones, lm, harken_cli, tmp_path
):
    model = shutil.copytree(trained_run / "model", tmp_path / "model")

    def weights(*flags):
        found = harken_cli(
            "test", model, tones.test, "--method", "ctc_prefix_beam_search", "--json", *flags
        )
        return [json.loads(found.out)["decode"][name] for name in ("alpha", "beta")]

    (tmp_path / "text").write_text("fa\n" * 2000 + "do re mi\n")
    harken_cli("lm", tmp_path / "text", misleading := tmp_path / "fa.arpa")
    tuned = weights("--lm", misleading, "--tune", tones.dev)
    assert None not in tuned
    assert tuned[0] < 1
    assert weights("--lm", misleading.rename(tmp_path / "renamed")) == tuned
    assert weights("--lm", tmp_path / "renamed", "--beta", 0.25) == [tuned[0], 0.25]
    assert weights("--lm", lm) == [None, None]


def test_wrong_requests_get_one_message(trained_run, tones, clip, lm, harken_cli, tmp_path):
    (tmp_path / "text").write_text("DO RE\n")
    harken_cli("lm", tmp_path / "text", capitals := tmp_path / "capitals.arpa")
    assert harken_cli("transcribe", trained_run, clip, "--lm", capitals).out.islower()
    (tmp_path / "text").write_text("uno dos\n")
    harken_cli("lm", tmp_path / "text", foreign := tmp_path / "foreign.arpa")
    for flags, message in (
        (["--lm", foreign], "Check their spelling"),
        (["--lm", tmp_path / "text"], "run `harken lm`"),
        (["--lm", trained_run], "is no language model"),
        (["--lm", lm, "--method", "ctc_greedy_search"], "Choose a beam search"),
        (["--method", "graph_search"], "needs an ARPA file"),
        (["--alpha", 1], "Give one with --lm"),
        (["--hotwords", tmp_path / "absent"], "Check the path"),
    ):
        said = harken_cli("transcribe", trained_run, clip, clip, *flags, status=1).err
        assert message in said
        assert said.count("error") == 1
    assert "--lm" in harken_cli("test", trained_run, tones.test, "--tune", tones.dev, status=1).err
    assert "exists already" in harken_cli("lm", tones.train, tmp_path / "text", status=1).err
    (tmp_path / "hot").write_text("re\nsol\n")
    assert (
        "'sol'" in harken_cli("transcribe", trained_run, clip, "--hotwords", tmp_path / "hot").err
    )


def test_kaldis_text_loses_its_ids(harken_cli, tmp_path):
    (tmp_path / "text").write_text("u1 do re\nu2 re\n")
    (tmp_path / "utt2spk").touch()
    harken_cli("lm", tmp_path / "text", tmp_path / "lm.arpa")
    assert harken.text.read_arpa(tmp_path / "lm.arpa").vocabulary == ["do", "re"]


def test_a_recipes_language_model_goes_into_the_model_folder(tones, lm, harken_cli, tmp_path):
    command = (
        "train",
        "u2-small",
        "--train",
        tones.dev,
        *TINY,
        "train.max_steps=1",
        f"decode.lm={lm}",
    )
    harken_cli(*command, "--out", tmp_path / "run")
    lm.unlink()
    moved = (tmp_path / "run/model").rename(tmp_path / "moved")
    assert harken.load(moved).options.lm == str(moved / "lm.arpa.gz")
    assert "Check the path" in harken_cli(*command, "--out", tmp_path / "other", status=1).err
    assert not (tmp_path / "other/metrics.jsonl").exists()


def test_a_neural_model_learns_resumes_and_guides(trained_run, clip, harken_cli, tmp_path):
    (tmp_path / "text").write_text("do re fa\n" * 300 + "fa\n" * 100)
    command = (
        "train",
        "lm-small",
        "--train",
        tmp_path / "text",
        "model.width=32",
        "model.dropout=0",
        "train.epochs=12",
    )
    harken_cli(*command, "--init", trained_run, "--out", run := tmp_path / "run")
    for steps in (17, 999):
        harken_cli(
            *command, "--init", trained_run, "--out", tmp_path / "twice", f"train.max_steps={steps}"
        )
    weights = [
        read_tensors(each / "model/model.safetensors")[0] for each in (run, tmp_path / "twice")
    ]
    torch.testing.assert_close(*weights, rtol=0, atol=0)

    spec = load_spec(run / "model")
    texts = [spec.tokenizer.encode(each) for each in ("do re fa", "fa", "fa re do mi")]
    scores = text_scores(NeuralScorer(spec, spec.tokenizer, "cpu"), texts)
    whole = [-load_network(spec, "cpu")(torch.tensor([each]))["loss"].item() for each in texts]
    assert scores == pytest.approx(whole, abs=1e-4)
    assert np.exp(scores) == pytest.approx([0.75, 0.25, 0], abs=0.2)
    for method in ("ctc_prefix_beam_search", "joint_ctc_attention"):
        said = harken_cli(
            "transcribe", trained_run, clip, "--method", method, "--lm", run, "--alpha", 20
        )
        assert said.out in ("fa\n", "do re fa\n")

    known = ["--dev", tmp_path / "text", "--init", trained_run, "train.max_steps=25"]
    harken_cli(*command, *known, "--out", tmp_path / "short", "train.epochs=1")
    last = read_manifest(tmp_path / "short/metrics.jsonl")[-1]
    tokens = 0.75 * 4 + 0.25 * 2  # in a sentence, with its end
    assert last["dev_perplexity"] == pytest.approx(np.exp(last["dev_loss"] / tokens))

    assert "Give it as --lm" in harken_cli("transcribe", run, clip, status=1).err
    harken_cli(*command, "--out", tmp_path / "own", "train.max_steps=1")
    assert (
        "--init"
        in harken_cli("transcribe", trained_run, clip, "--lm", tmp_path / "own", status=1).err
    )
