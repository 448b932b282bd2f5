"""Every alias, from a corpus to a model that is opened again."""

import itertools
import json
import shutil
from pathlib import Path

import numpy as np
import pytest
import sacrebleu
import torch

import harken
from harken import corpus, kaldi, tasks
from harken.cli import main
from harken.corpus.checks import target_text
from harken.errors import ConfigError, UtteranceError
from harken.evaluation.translation import score_translations
from harken.features.front_end import Fbank
from harken.models.description import ModelSpec, TrainingInputs
from harken.models.network import build_network
from harken.models.tensor_files import read_tensors
from harken.text import make_tokenizer
from harken.training.config import Recipe
from harken.training.recipe_files import presets
from harken.training.targets import check_fit
from tests.tones import TINY, read_manifest, write_manifest

SHARED = [each for each in TINY if not each.startswith("model.")]
SETTINGS = {
    "ds2": [
        *SHARED,
        "model.encoder.width=32",
        "model.encoder.layers=1",
        "model.encoder.subsampling.channels=8",
    ],
    "lfmmi": [*SHARED, "model.tdnnf.width=32", "model.tdnnf.bottleneck=16", "model.tdnnf.blocks=2"],
    "transducer": [each for each in TINY if "decoder" not in each],
    "u2": TINY,
    "u2_kaldi": TINY,
    "u2_st": TINY,
}
NUMBERS = {"do": "uno", "re": "dos", "mi": "tres", "fa": "cuatro"}


@pytest.fixture(scope="module")
def corpora(tones, tmp_path_factory):
    """For each family, its train, dev and test sets."""
    folder = tmp_path_factory.mktemp("corpora")
    manifests = {name: getattr(tones, name) for name in ("train", "dev", "test")}
    for name, manifest in manifests.items():
        corpus.write_features(manifest, folder / name, options={"num_mel_bins": 20}, compress=True)
        records = read_manifest(manifest)
        for record in records:
            record["audio_filepath"] = str(manifest.parent / record["audio_filepath"])
            record["translation"] = " ".join(NUMBERS[word] for word in record["text"].split())
        write_manifest(folder / f"{name}.jsonl", records)
    sets = {family: [folder / f"{name}.jsonl" for name in manifests] for family in SETTINGS}
    return sets | {"u2_kaldi": [folder / name for name in manifests]}


def train_command(family, corpora, out, *settings):
    train, dev, _ = corpora[family]
    words = "train", f"{family}-small", "--train", train, "--dev", dev, "--out", out
    return [*map(str, words), *SETTINGS[family], *map(str, settings)]


@pytest.fixture(scope="module", params=SETTINGS)
def run(request, corpora, trained_run, tmp_path_factory):
    out = trained_run
    if request.param != "u2":
        out = tmp_path_factory.mktemp(request.param) / "run"
        with pytest.raises(SystemExit) as stop:
            main(train_command(request.param, corpora, out, "train.epochs=20"))
        assert stop.value.code == 0
    return request.param, out


def test_it_learns_and_a_moved_model_gives_the_same(run, corpora, harken_cli, tmp_path):
    family, folder = run
    moved, test = shutil.copytree(folder / "model", tmp_path / "moved"), corpora[family][2]
    summary = json.loads(
        harken_cli("test", moved, test, "--json", "--out", tmp_path / "report").out
    )
    assert summary["wer"] < 20 and ("bleu" in summary) == (family == "u2_st")
    assert json.loads(harken_cli("inspect", moved, "--json").out)["family"] == family
    kind = tasks.dynamic_import_tester(family)
    assert issubclass(kind, tasks.Tester)
    args = tasks.RunArguments(output=folder, test=test, result_file=tmp_path / "result.jsonl")
    evaluation = kind(Recipe.load(f"{family}-small"), args).run_test()
    lines = read_manifest(tmp_path / "result.jsonl")
    hypotheses = [line["hyp"] if family == "u2_st" else line["hyps"][0] for line in lines]
    assert hypotheses == [
        line.partition(" ")[2] for line in (tmp_path / "report/hyp.txt").read_text().splitlines()
    ]
    stored = json.loads(
        (tmp_path / ("result.bleu" if family == "u2_st" else "result.err")).read_text()
    )
    assert stored["wer"] == summary["wer"] == evaluation.score.wer
    _, batch = tasks.dynamic_import_trainer(family).build_collate_fn(None, True)(
        [("a", {"y": np.array([1, 2])}), ("b", {"y": np.array([3])})]
    )
    assert batch["y"].tolist() == [[1, 2], [3, -1]]


def test_every_search_is_right_and_does_not_depend_on_the_batch(run, corpora, tmp_path):
    family, folder = run
    plain = harken.load(folder)
    if family == "u2_kaldi":
        data = kaldi.DataFolder.read(corpora[family][2])
        pairs = [(data.features(id, cmvn=True), data.tables["text"][id]) for id in data.utterances]
    else:
        pairs = [
            (plain.features(each.source), target_text(each, plain.spec.description.targets[0]))
            for each in corpus.read(corpora[family][2])
        ]
    features, references = zip(*pairs, strict=True)
    harken.text.write_arpa(harken.text.estimate_ngrams(references, 1), tmp_path / "lm")
    for method, lm in itertools.product(plain.spec.description.searches, (None, tmp_path / "lm")):
        if (method, bool(lm)) in (("graph_search", False), ("ctc_greedy_search", True)):
            continue
        recognizer = harken.load(folder, options=harken.DecodeOptions(method=method, lm=lm))
        together = [each.text for each in recognizer.transcribe_features(features)]
        assert together == [recognizer.transcribe_features([each])[0].text for each in features]
        assert harken.text.score(references, together).wer < 50 or method == "attention"


@pytest.mark.parametrize("name", sorted(presets().keys() - {"finetune"}))
def test_every_preset_builds_its_network(name, tmp_path):
    config, sources = (
        Recipe.load(name).config,
        TrainingInputs(["a b"].__iter__, [].__iter__, *[None] * 3, tmp_path),
    )
    tokenizer = config.model.make_tokenizer(sources) or make_tokenizer(["a b"])
    config.model.make_files(sources, tokenizer)
    files = config.model.find_files(tmp_path)
    spec = ModelSpec(config.family, config.model, config.features, tokenizer, config.decode, files)
    with torch.device("meta"):
        size = build_network(spec).size
    least = {"lfmmi-base": 1e7, "lm-base": 5e6}.get(name, 3e7)
    low, high = {"small": (1e5, 1e6), "medium": (1.5e6, 5e6), "base": (least, 2e8)}[
        name.split("-")[1]
    ]
    assert low < size < high


def tiny_network(family, *settings):
    config = Recipe.load(f"{family}-small", [*SETTINGS[family], *settings]).config
    torch.manual_seed(0)
    features, tokenizer = Fbank(num_mel_bins=12), make_tokenizer(["a b c"], "words")
    return build_network(ModelSpec(family, config.model, features, tokenizer, config.decode)).eval()


@pytest.mark.parametrize(
    ("family", "settings"),
    [
        ("ds2", ["model.encoder.layers=2"]),
        ("ds2", ["model.encoder.kind=gru", "model.encoder.dense=[9, 7]"]),
        ("transducer", []),
        ("transducer", ["model.predictor={kind: lstm, layers: 2}"]),
        ("u2_st", ["model.asr_weight=0", "model.translation_ctc_weight=0"]),
    ],
)
def test_a_padded_batchs_loss_is_the_sum_of_its_own_and_reaches_every_weight(family, settings):
    network, features = tiny_network(family, *settings), torch.randn(2, 60, 12)
    lengths, labels, counts = (
        torch.tensor([60, 33]),
        torch.tensor([[3, 4, 4], [5, -1, -1]]),
        torch.tensor([3, 1]),
    )
    loss = network(features, lengths, labels, counts)["loss"]
    parts = [
        network(features[[n], : lengths[n]], lengths[[n]], labels[[n], : counts[n]], counts[[n]])
        for n in (0, 1)
    ]
    torch.testing.assert_close(loss, sum(part["loss"] for part in parts))
    assert all(each.any() for each in torch.autograd.grad(loss, list(network.parameters())))


def test_a_bidirectional_layer_is_pytorchs_on_packed_sequences():
    block, frames = tiny_network("ds2").encoder.blocks[0], torch.randn(2, 9, 16)
    peer = torch.nn.LSTM(16, 32, batch_first=True, bidirectional=True)
    backwards = {f"{name}_reverse": value for name, value in block.backwards.state_dict().items()}
    peer.load_state_dict(block.forwards.state_dict() | backwards)
    packed = torch.nn.utils.rnn.pack_padded_sequence(frames, [9, 4], batch_first=True)
    expected = block.norm(torch.nn.utils.rnn.pad_packed_sequence(peer(packed)[0], True)[0])
    torch.testing.assert_close(block(frames, torch.tensor([9, 4]), None)[0][:, :4], expected[:, :4])


@pytest.mark.parametrize("kind", ["lstm", "gru"])
def test_a_forward_only_model_carries_its_state_across_chunks(kind):
    settings = f"model.encoder={{kind: {kind}, bidirectional: false, layers: 2}}"
    network, features = (
        tiny_network("ds2", settings),
        [np.random.default_rng(0).normal(5, 1, (99, 12))],
    )
    whole, chunked = (
        network.encode(features, harken.DecodeOptions(chunk=n)).frames for n in (None, 4)
    )
    torch.testing.assert_close(chunked, whole, atol=1e-5, rtol=0)
    with pytest.raises(ConfigError, match="needs the whole utterance"):
        Recipe.load("ds2-small", ["decode.chunk=4"])


@pytest.mark.parametrize("predictor", ["{kind: lstm, layers: 2}", "{context: 1}", "{context: 3}"])
def test_a_predictor_gives_in_steps_what_it_gave_in_training(predictor):
    network = tiny_network("transducer", f"model.predictor={predictor}")
    joiner = network.joiner(torch.zeros(1, 1, 32))
    state = joiner.init(2)
    for rows, tokens in (([0, 1], [3, 0]), ([1, 0], [4, 5]), ([1, 1], [0, 4])):
        state = joiner.advance(state, np.array(rows), np.array(tokens))
    expected = network.predictor(torch.tensor([[0, 3, 5, 4]]))[0][0, 2:]
    torch.testing.assert_close(state[0], expected)


def test_bleu_is_sacrebleus_and_counts_characters_in_chinese():
    references, hypotheses = ["el gato, que duerme, es negro"], ["el gato, que duerme, es gris"]
    scores = score_translations(references, hypotheses)
    assert scores["bleu"] == sacrebleu.corpus_bleu(hypotheses, [references]).score
    assert scores["chrf"] == sacrebleu.corpus_chrf(hypotheses, [references]).score
    assert "tok:13a" in scores["bleu_signature"]
    assert score_translations(["今天天气很好"], ["今天天气很坏"])["bleu"] > 70


def test_a_missing_translation_is_named_before_the_first_step(corpora, harken_cli, tmp_path):
    records = read_manifest(corpora["u2_st"][0])
    del records[5]["translation"]
    sets = {"u2_st": [write_manifest(tmp_path / "some.jsonl", records), *corpora["u2_st"][1:]]}
    messages = harken_cli(*train_command("u2_st", sets, tmp_path / "run", "train.max_steps=1")).err
    assert messages.index("missing translation: 1\n    u5: ") < messages.index("parameters")


def test_wrong_features_are_named_before_the_first_step(corpora, tones, harken_cli, tmp_path):
    train, dev, _ = corpora["u2_kaldi"]
    corpus.write_features(tones.dev, tmp_path / "wide", options={"num_mel_bins": 23})
    bare = shutil.copytree(
        train, tmp_path / "bare", ignore=shutil.ignore_patterns("cmvn.*", "wav.scp")
    )
    for number, (family, sets, message) in enumerate(
        [
            (
                "u2_kaldi",
                [train, tmp_path / "wide"],
                "it has 23 values in a frame, and the model takes 20",
            ),
            ("u2_kaldi", [bare, dev], "its speaker is not in cmvn.scp"),
            ("u2_kaldi", [tones.train, dev], "has no feats.scp"),
            ("u2", [bare, dev], "Add a wav.scp, or use a model of those"),
        ]
    ):
        command = train_command(family, {family: [*sets, None]}, tmp_path / str(number))
        assert message in harken_cli(*command, status=1).err
        assert not (tmp_path / str(number) / "metrics.jsonl").exists()
    assert json.loads(harken_cli("inspect", bare, "--json").out)["utterances"] == 120
    harken_cli("prepare", train, tmp_path / "shards", "--features")
    sets = {"u2_kaldi": [tmp_path / "shards", dev, None]}
    harken_cli(*train_command("u2_kaldi", sets, tmp_path / "run", "train.max_steps=1"))


def test_other_stored_features_are_noticed(corpora, harken_cli, tmp_path):
    train, dev, _ = corpora["u2_kaldi"]
    copy = shutil.copytree(train, tmp_path / "copy")
    (copy / "cmvn.scp").rename(tmp_path / "cmvn.scp")
    command = train_command(
        "u2_kaldi", {"u2_kaldi": [copy, dev, None]}, tmp_path / "run", "train.max_steps=1"
    )
    assert "not in cmvn.scp" in harken_cli(*command, status=1).err
    (tmp_path / "cmvn.scp").rename(copy / "cmvn.scp")
    harken_cli(*command)
    keys, places = zip(*map(str.split, (copy / "feats.scp").read_text().splitlines()), strict=True)
    (copy / "feats.scp").write_text("\n".join(map(" ".join, zip(keys, places[::-1], strict=True))))
    assert "other --train data" in harken_cli(*command, status=1).err
    slow = shutil.copytree(dev, tmp_path / "slow")
    (slow / "frame_shift").write_text("0.03")
    assert "33 frames a second" in harken_cli("test", tmp_path / "run", slow, status=1).err


def test_a_translation_without_ctc_need_not_fit_the_frames():
    model = Recipe.load("u2_st-base").config.model
    check_fit(model, 43, [range(99), range(10)])
    with pytest.raises(UtteranceError, match="99 tokens need"):
        check_fit(model.changed({"translation_ctc_weight": 0.1}), 43, [range(99), range(10)])


def test_families_are_not_mixed_up(tmp_path):
    (tmp_path / "my.yaml").write_text("preset: u2-small\nfamily: transducer")
    with pytest.raises(ConfigError, match="Start from a preset of that family"):
        Recipe.load(tmp_path / "my.yaml")


def test_an_encoder_or_a_whole_model_can_be_the_start(corpora, trained_run, harken_cli, tmp_path):
    still = "--init", trained_run, "train.max_steps=1", "train.learning_rate=1e-12"
    source = read_tensors(trained_run / "model/model.safetensors")[0]
    for family, taken in (("u2", ""), ("u2_st", "encoder.")):
        harken_cli(*train_command(family, corpora, tmp_path / family, *still))
        weights = read_tensors(tmp_path / family / "model/model.safetensors")[0]
        for name in (name for name in source if name.startswith(taken)):
            torch.testing.assert_close(weights[name], source[name])
    for family, out, model, message in (
        ("ds2", "ds2", trained_run, "of another kind"),
        ("u2", "u2", tmp_path / "u2_st", "other --init"),
    ):
        command = train_command(family, corpora, tmp_path / out, "--init", model, *still[2:])
        assert message in harken_cli(*command, status=1).err
    wider = train_command("u2_st", corpora, tmp_path / "wide", *still, "model.encoder.width=48")
    assert "set: model.encoder.width=32" in harken_cli(*wider, status=1).err
    records = [each | {"text": each["translation"]} for each in read_manifest(corpora["u2"][0])]
    spanish = {"u2": [write_manifest(tmp_path / "es.jsonl", records), *corpora["u2"][1:]]}
    command = train_command("u2", spanish, tmp_path / "es", *still)
    messages = harken_cli(*command, status=1).err
    assert "another vocabulary: it lacks 4" in messages and "'cuatro'" in messages
    assert "Starting from the encoder" in harken_cli(*command, "train.init=encoder").err


@pytest.mark.parametrize(
    "switch", ["checkpoint_activations", pytest.param("compile", marks=pytest.mark.full)]
)
def test_compiling_and_checkpointing_leave_the_step_as_it_is(switch, corpora, harken_cli, tmp_path):
    steps, dropout = [], 0 if switch == "compile" else 0.1  # compiled code draws its own numbers
    for value in ("false", "true"):
        settings = (
            f"train.{switch}={value}",
            "train.max_steps=2",
            f"model.encoder.dropout={dropout}",
        )
        harken_cli(*train_command("transducer", corpora, tmp_path / value, *settings))
        steps.append(read_manifest(Path(tmp_path, value, "metrics.jsonl"))[-1])
    for key in ("loss", "grad_norm"):
        assert steps[0][key] == pytest.approx(steps[1][key], rel=1e-3)
