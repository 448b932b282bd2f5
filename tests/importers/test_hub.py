import json
import shutil
import sys
from pathlib import Path

import numpy as np
import pytest
import safetensors.torch
import tokenizers
import torch
import transformers

import harken
from harken.errors import ConfigError, UtteranceError
from harken.models.wav2vec2.description import Wav2Vec2Description
from tests.importers.hub_models import LETTERS, write_ctc, write_whisper
from tests.tones import say

pytestmark = pytest.mark.usefixtures("hears_tones")

CLIPS = [say(text, 16000) for text in ("do", "re mi fa do", "fa fa")]
LIBRIVOX = Path("/usr/share/pocketsphinx/test/data/librivox")


@pytest.fixture(scope="module")
def ctc(tmp_path_factory):
    return write_ctc(tmp_path_factory.mktemp("ctc"))


@pytest.fixture(scope="module")
def whisper(tmp_path_factory):
    return write_whisper(tmp_path_factory.mktemp("whisper"))


def together(recognizer, clips=CLIPS):
    features = [recognizer.features(clip, 16000) for clip in clips]
    return [each.text for each in recognizer.transcribe_features(features)]


@pytest.mark.parametrize(
    ("kind", "changes"),
    [
        *((kind, {}) for kind in Wav2Vec2Description.hub_types),
        ("wav2vec2", {"feat_extract_norm": "layer", "do_stable_layer_norm": True}),
    ],
)
@torch.no_grad()
def test_a_ctc_model_gives_the_scores_and_words_of_transformers(
    kind, changes, harken_cli, tmp_path
):
    folder = write_ctc(tmp_path / "hub", kind, **changes)
    model = transformers.AutoModelForCTC.from_pretrained(folder).eval()
    processor = transformers.Wav2Vec2Processor.from_pretrained(folder)
    logits = [
        model(**processor(audio=clip, sampling_rate=16000, return_tensors="pt")).logits[0]
        for clip in CLIPS
    ]
    harken_cli("import", folder, tmp_path / "model")
    shutil.rmtree(folder)
    recognizer = harken.load(
        tmp_path / "model", options=harken.DecodeOptions(method="ctc_greedy_search")
    )
    theirs = [processor.decode(each.argmax(-1)).replace("[UNK]", "<unk>") for each in logits]
    assert together(recognizer) == [" ".join(each.split()) for each in theirs]
    ours = recognizer.ctc_log_probs(recognizer.features(CLIPS[1], 16000))
    np.testing.assert_allclose(
        ours[:, : len(LETTERS)], logits[1].log_softmax(-1).roll(1, 1), atol=1e-4
    )


@pytest.mark.full
@pytest.mark.parametrize("kind", Wav2Vec2Description.hub_types)
def test_a_ctc_model_exports(kind, tmp_path, monkeypatch):
    source = harken.load(folder := write_ctc(tmp_path / "hub", kind))
    harken.export.export_model(folder, tmp_path / "onnx")
    monkeypatch.setitem(sys.modules, "transformers", None)
    assert together(harken.load(tmp_path / "onnx")) == together(source)


def test_a_ctc_model_takes_a_language_model_hotwords_and_a_graph(ctc, tmp_path):
    harken.text.write_arpa(harken.text.estimate_ngrams(["DO RE", "MI FA"]), lm := tmp_path / "lm")
    plain = harken.load(ctc)
    assert "DOME" in plain.transcribe(CLIPS[1], 16000, hotwords={"DOME": 50}).text.split()
    assert "DOME" not in plain.transcribe(CLIPS[1], 16000).text.split()
    for method in ("ctc_prefix_beam_search", "graph_search"):
        options = harken.DecodeOptions(method=method, lm=lm, alpha=5, beta=15, beam=30)
        said = harken.load(ctc, options=options).transcribe(CLIPS[1], 16000)
        assert set() < set(said.text.split()) <= {"DO", "RE", "MI", "FA"}
    assert 0.5 < said.words[-1].end / (len(CLIPS[1]) / 16000) <= 1


@pytest.mark.parametrize("beam", [1, 3])
def test_whisper_on_the_real_frames_does_not_depend_on_the_batch(beam, whisper, tmp_path):
    harken.importers.import_model(whisper, folder := tmp_path / "model")
    config = (folder / "config.yaml").read_text()
    (folder / "config.yaml").write_text(config.replace("fill_window: true", "fill_window: false"))
    recognizer = harken.load(folder, options=harken.DecodeOptions(beam=beam))
    assert len({len(recognizer.features(clip, 16000)) for clip in CLIPS}) == 3
    assert together(recognizer) == [together(recognizer, [clip])[0] for clip in CLIPS]


@pytest.mark.parametrize("way", ["language", "forced_decoder_ids"])
def test_a_tuned_whisper_keeps_its_language_and_may_lack_the_newer_files(way, whisper, tmp_path):
    folder, expected = shutil.copytree(whisper, tmp_path / "hub"), harken.load(whisper).spec
    stored = {
        "language": "Spanish",
        "forced_decoder_ids": [[1, expected.description.languages["es"]]],
    }
    (folder / "generation_config.json").write_text(
        json.dumps({way: stored[way], "is_multilingual": True})
    )
    pieces = tokenizers.Tokenizer.from_file(str(folder / "tokenizer.json"))
    (folder / "tokenizer.json").unlink()
    pieces.model.save(str(folder))
    added = {each.content: id for id, each in pieces.get_added_tokens_decoder().items()}
    (folder / "added_tokens.json").write_text(json.dumps(added))
    spec = harken.load(folder).spec
    assert (spec.decode.language, spec.description.prompt) == ("es", expected.description.prompt)
    assert spec.tokenizer.encode("do fa ñ") == expected.tokenizer.encode("do fa ñ")


def test_whisper_keeps_any_text_and_states_its_limits(whisper):
    recognizer = harken.load(whisper)
    tokenizer = recognizer.spec.tokenizer
    for text in ("do re", "Ñandú, 你好 <|en|> <sos/eos>"):
        assert tokenizer.decode(tokenizer.encode(text)) == text
    assert recognizer.transcribe(np.zeros(8000, np.float32), 16000).text == ""
    with pytest.raises(UtteranceError, match="Whisper takes 2"):
        recognizer.features(np.ones(40_000, np.float32) / 2, 16000)
    with pytest.raises(ConfigError, match="Choose from: en, es"):
        harken.load(whisper, options=harken.DecodeOptions(language="fr"))


NAME = "wav2vec2.encoder.layers.1.attention.k_proj.weight"


@pytest.mark.parametrize(
    ("weights", "config", "message"),
    [
        ({NAME: None}, {}, f"lacks {NAME}"),
        ({"wav2vec2.novelty": torch.ones(1)}, {}, "no place for wav2vec2.novelty"),
        ({NAME: torch.ones(3, 3)}, {}, f"{NAME} is [3, 3]"),
        ({}, {"model_type": "bert"}, "its type is 'bert'"),
        ({}, {"architectures": ["Wav2Vec2ForPreTraining"]}, "no CTC head"),
        ({}, {"conv_kernel": None}, "incomplete"),
        ({}, {"hidden_size": "wide"}, "hidden_size"),
    ],
)
def test_a_fault_gets_one_line(weights, config, message, ctc, harken_cli, tmp_path):
    folder = shutil.copytree(ctc, tmp_path / "hub")
    stored = safetensors.torch.load((folder / "model.safetensors").read_bytes()) | weights
    (folder / "model.safetensors").unlink()
    torch.save(
        {name: each for name, each in stored.items() if each is not None},
        folder / "pytorch_model.bin",
    )
    (folder / "config.json").write_text(
        json.dumps(json.loads((ctc / "config.json").read_text()) | config)
    )
    said = harken_cli("import", folder, tmp_path / "model", status=1).err
    assert message in said and said.count("\n") == 1


def test_a_configuration_cannot_choose_code(ctc, tmp_path):
    folder = shutil.copytree(ctc, tmp_path / "hub")
    code = {"_attn_implementation": "some/kernel", "auto_map": {"AutoModel": "mine.Model"}}
    (folder / "config.json").write_text(
        json.dumps(json.loads((ctc / "config.json").read_text()) | code)
    )
    assert together(harken.load(folder)) == together(harken.load(ctc))


def test_a_missing_extra_is_named(ctc, harken_cli, tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "transformers", None)
    assert "pip install '.[hub]'" in harken_cli("import", ctc, tmp_path / "out", status=1).err


@pytest.mark.full
@pytest.mark.downloads
@pytest.mark.parametrize("id", ["facebook/wav2vec2-base-960h", "openai/whisper-tiny"])
@torch.no_grad()
def test_published_models_give_the_transcripts_of_transformers(id):
    if not (paths := sorted(LIBRIVOX.glob("*.wav"))):
        pytest.skip("install Debian's pocketsphinx-testdata")
    clips, theirs = [harken.audio.read(path)[0] for path in paths], []
    processor, is_ctc = transformers.AutoProcessor.from_pretrained(id), "wav2vec2" in id
    kind = transformers.AutoModelForCTC if is_ctc else transformers.AutoModelForSpeechSeq2Seq
    model = kind.from_pretrained(id).eval()
    for clip in clips:
        inputs = processor(audio=clip, sampling_rate=16000, return_tensors="pt")
        tokens = model(**inputs).logits.argmax(-1) if is_ctc else model.generate(**inputs)
        theirs.append(processor.batch_decode(tokens, skip_special_tokens=not is_ctc)[0].strip())
    assert together(harken.load(id).changed(guards=False), clips) == theirs and len(theirs) == 5
