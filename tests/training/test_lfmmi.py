"""What `test_families` does not try of the lfmmi family."""

import gzip
import json
import shutil

import numpy as np
import pytest
import soundfile
import torch

import harken
from harken import kaldi
from harken.models.layers.config import TdnnfConfig
from harken.models.layers.tdnnf import SemiOrthogonal, Tdnnf
from harken.models.tensor_files import read_tensors
from harken.training.frame_labels import Alignments
from tests.importers import experiment
from tests.tones import PITCHES, read_manifest, say, write_manifest
from tests.training.test_families import SETTINGS

LEXICON = "do D\nre R\nmi M\nfa F\nfa(2) F F\nsol D M\n"


@pytest.fixture
def train(tones, harken_cli, tmp_path):
    def run(*settings, corpus=tones.train, out="run", status=0):
        sets = "--train", corpus, "--dev", tones.dev, "--out", tmp_path / out
        return harken_cli(
            "train", "lfmmi-small", *sets, *SETTINGS["lfmmi"], *settings, status=status
        )

    return run


def wer(harken_cli, *arguments):
    return json.loads(harken_cli("test", *arguments, "--json").out)["wer"]


def moved(manifest, path, changes):
    records = read_manifest(manifest)
    for number, record in enumerate(records):
        record["audio_filepath"] = str(manifest.parent / record["audio_filepath"])
        record["text"] = changes.get(number, record["text"])
    return write_manifest(path, records)


def test_with_a_lexicon_it_pronounces_what_that_lacks_and_recognises_unseen_words(
    train, tones, harken_cli, tmp_path
):
    (lexicon := tmp_path / "lexicon").write_text(LEXICON)
    corpus = moved(
        tones.train, tmp_path / "train.jsonl", {0: "ma do", 1: "42 ma", 2: "do re " * 30}
    )
    messages = train(f"data.lexicon={lexicon}", "train.epochs=12", corpus=corpus).err
    assert "lacks 2 of the transcripts' words, such as 'ma' (2), '42' (1). 1 got a" in messages
    assert (tmp_path / "run/guessed-lexicon.txt").read_text() == "ma M\n42 SPN\n"
    skipped = [each["reason"] for each in read_manifest(tmp_path / "run/skipped/train.jsonl")]
    assert skipped == ["transcript too long"]
    lexicon.unlink()
    model = shutil.copytree(tmp_path / "run/model", tmp_path / "moved")
    assert wer(harken_cli, model, tones.test) < 10

    soundfile.write(clip := tmp_path / "clip.wav", say("re fa"), 8000)
    (tmp_path / "text").write_text("sol\nrefa\ndo\nmi\n")
    harken_cli("lm", tmp_path / "text", lm := tmp_path / "lm.arpa")
    assert harken_cli("transcribe", model, clip, "--lm", lm).out == "refa\n"
    lexicon.write_text("REFA M\nSOL R SIL F\n")
    arguments = "transcribe", model, clip, "--lm", lm, "--lexicon", lexicon
    assert harken_cli(*arguments).out == "sol\n"
    recognizer = harken.load(model)
    assert recognizer.transcribe(clip, hotwords={"refa": 6}).text == "refa"
    assert recognizer.transcribe(clip).text == "re fa"
    ((_, start, end, _),) = recognizer.align(clip, "Refa!").words
    assert (start, end) == pytest.approx((0.05, len(say("re fa")) / 8000 - 0.1), abs=0.12)
    lexicon.write_text(LEXICON.upper())
    train(f"data.lexicon={lexicon}", "train.max_steps=1", out="capitals")
    assert "do" in harken.load(tmp_path / "capitals").spec.tokenizer.lexicon
    lexicon.write_text("uno D\ndo D\n")
    messages = train(f"data.lexicon={lexicon}", out="other", status=1).err
    assert "wrong lexicon" in messages and "'re' (" in messages
    command = (
        "train",
        "u2-small",
        "--train",
        corpus,
        "--out",
        tmp_path / "u2",
        f"data.lexicon={lexicon}",
    )
    assert "takes no data.lexicon" in harken_cli(*command, status=1).err


def test_a_run_from_a_model_takes_new_words_and_keeps_unknown_ones_in_its_dev_set(
    train, tones, harken_cli, tmp_path
):
    (lexicon := tmp_path / "lexicon").write_text(LEXICON)
    train(f"data.lexicon={lexicon}", "train.epochs=8")
    lexicon.write_text("ray R\n<unk> SIL\nzed Z\n")
    texts = [each["text"].replace("re", "ray") for each in read_manifest(tones.train)]
    corpus = moved(
        tones.train, tmp_path / "new.jsonl", dict(enumerate(texts)) | {0: "<unk>", 1: "zed"}
    )
    dev = moved(tones.dev, tmp_path / "dev.jsonl", dict.fromkeys(range(6), "unheard"))
    sets = "--train", corpus, "--dev", dev, "--out", tmp_path / "next", "--init", tmp_path / "run"
    messages = harken_cli(
        "train",
        "finetune",
        *sets,
        "train.epochs=1",
        "train.must_improve=false",
        f"data.lexicon={lexicon}",
    ).err
    assert (
        "120 read = 119 used" in messages
        and "12 read = 12 used" in messages
        and "'zed' (1)" in messages
    )
    assert harken.load(tmp_path / "next").transcribe(say("mi re"), 8000).text == "mi ray"
    other = "--init", tmp_path / "run", "train.init=encoder", "model.tdnnf.subtract_mean=true"
    assert "set: model.tdnnf.subtract_mean=False" in train(*other, out="other", status=1).err


def test_a_resumed_run_is_the_same_and_can_start_another(train, tmp_path):
    train("train.max_steps=9", "model.context=monophone")
    for steps in (5, 9):
        train(f"train.max_steps={steps}", "model.context=monophone", out="twice")
    still = "train.max_steps=1", "train.learning_rate=1e-12", "model.context=monophone"
    train(*still, "--init", tmp_path / "run", out="next")
    first, *others = (
        read_tensors(tmp_path / name / "model/model.safetensors")[0]
        for name in ("run", "twice", "next")
    )
    torch.testing.assert_close(others[0], first, rtol=0, atol=0)
    torch.testing.assert_close(others[1], first)
    assert len(first["output.bias"]) == 2 * (1 + len(set("".join(PITCHES))))


@pytest.mark.parametrize(
    "encoder",
    [
        "{kind: conformer, width: 32, feed_forward: 32, blocks: 1}",
        "{kind: gru, width: 16, layers: 1}",
    ],
)
def test_it_takes_the_other_families_encoders(encoder, train, tones, harken_cli, tmp_path):
    train(f"model.encoder={encoder}", "train.epochs=2")
    losses = [line["lfmmi_loss"] for line in read_manifest(tmp_path / "run/metrics.jsonl")]
    assert losses[-1] < losses[0]
    assert harken.load(tmp_path / "run").transcribe(say("do"), 8000).words is not None


def write_alignments(manifest, folder, left_out):
    """From the sound itself: each burst is the next word."""
    with kaldi.TableWriter(f"ark:{folder / 'ali'}") as writer:
        for each in list(harken.corpus.read(manifest))[left_out:]:
            is_loud = harken.features.fbank(*harken.audio.read(each.source)).max(1) > 19
            words = np.array([0, *(1 + experiment.WORDS.index(word) for word in each.text.split())])
            phones = words[np.cumsum(np.diff(is_loud, prepend=False) & is_loud)] * is_loud
            writer.write(
                each.id, (2 * phones + 1 + (np.diff(phones, prepend=-1) != 0)).astype(np.int32)
            )
    (folder / "ali.1.gz").write_bytes(gzip.compress((folder / "ali").read_bytes()))
    (folder / "ali").unlink()


def test_it_learns_kaldis_alignments_in_chunks_and_decodes_with_their_graph(
    train, tones, harken_cli, tmp_path
):
    folder = experiment.write(tmp_path / "tri", {})
    settings = f"data.alignments={folder}", "data.chunk_frames=40", "train.epochs=6"
    write_alignments(tones.train, folder, left_out=3)
    assert "is subsampled" in train(*settings, status=1).err
    (folder / "frame_subsampling_factor").unlink()
    messages = train(*settings).err
    assert "missing alignment: 3" in messages
    for source, out, overrides in (("run", "flat", ()), ("flat", "back", settings)):
        messages = train(*overrides, "train.max_steps=1", "--init", tmp_path / source, out=out).err
        assert "Starting from the encoder" in messages
    assert (
        "features.frame_shift"
        in train(*settings, "features.frame_shift=20", out="slow", status=1).err
    )
    shutil.rmtree(folder)
    # At full weight, the toy graph's pause costs more than a tenth of its few frames can earn.
    assert wer(harken_cli, tmp_path / "run", tones.test, "--alpha", 0.2) < 10
    recognizer = harken.load(tmp_path / "run", options=harken.DecodeOptions(alpha=0.05))
    counts = kaldi.read_object(tmp_path / "run/model/pdf_counts.vec", "vector")
    likelihoods = np.exp(recognizer.ctc_log_probs(recognizer.features(say("mi"), 8000)))
    np.testing.assert_allclose(likelihoods @ (counts / counts.sum()), 1, atol=1e-4)  # Bayes's rule
    (word,) = recognizer.transcribe(samples := say("mi"), 8000).words
    assert word[1:3] == pytest.approx((0.05, len(samples) / 8000 - 0.1), abs=0.045)


@pytest.mark.parametrize("shape", [(96, 24), (24, 96)])
def test_the_constraint_makes_a_factor_semi_orthogonal_at_its_own_scale(shape):
    layer = SemiOrthogonal(*shape)
    layer.weight.data = 0.3 * torch.randn(layer.weight.shape, generator=torch.manual_seed(0))
    for _ in range(30):
        layer.constrain()
    values = torch.linalg.svdvals(layer.weight.detach())
    assert values.max() / values.min() < 1.001
    assert values.mean().item() == pytest.approx(0.3 * 96**0.5, rel=0.15)


@pytest.mark.parametrize(("early", "context"), [(0, 1), (0, 5), (2, 3)])
def test_utterances_end_to_end_give_the_frames_and_gradients_of_a_padded_batch(early, context):
    sizes = {"width": 8, "bottleneck": 4, "early_blocks": early, "first_context": context}
    encoder, results = Tdnnf(TdnnfConfig(**sizes, blocks=2, dropout=0), 5), []
    features, lengths = torch.randn(4, 31, 5), torch.tensor([31, 1, 17, 18])
    for is_training in (True, False):
        frames, counts = encoder.train(is_training)(features, lengths)
        unpadded = frames[torch.arange(frames.shape[1]) < counts[:, None]]
        results.append(
            [unpadded, *torch.autograd.grad(unpadded.sin().sum(), [*encoder.parameters()])]
        )
    torch.testing.assert_close(*results, atol=1e-4, rtol=1e-4)


@pytest.mark.parametrize("early", [0, 2])
def test_padding_reaches_no_real_frame(early):
    config = TdnnfConfig(width=8, bottleneck=4, early_blocks=early, blocks=2, subtract_mean=True)
    encoder, features, lengths = (
        Tdnnf(config, 5).eval(),
        torch.randn(4, 30, 5),
        torch.tensor([30, 1, 17, 18]),
    )
    together, counts = encoder(features, lengths)
    for item, length in enumerate(lengths):
        alone = encoder(features[item, None, :length], length[None])[0][0]
        torch.testing.assert_close(together[item, : counts[item]], alone)


def test_an_alignment_that_is_a_little_short_goes_on_with_its_last_label(tmp_path):
    folder = experiment.write(tmp_path, {"frame_subsampling_factor": None})
    with kaldi.TableWriter(f"ark:{folder / 'ali.1'}") as writer:
        writer.write("a", np.array([2, 1, 6], np.int32))
    assert Alignments(folder).fit("a", 5).tolist() == [0, 0, 2, 2, 2]
