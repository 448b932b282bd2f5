"""Whisper with random or planted weights. `test_whisper_published.py` has the real ones."""

import json
import shutil
import subprocess
import sys

import numpy as np
import pytest
import safetensors.torch
import soundfile
import torch
import transformers

import harken
from harken.errors import ConfigError
from harken.models import part_names
from harken.models.whisper.attention_path import count_spoken_tokens, monotonic_path
from harken.models.whisper.network import EncoderOutput
from harken.recognizer.batches import jobs_of
from harken.segment.pauses import Piece
from tests.importers.hub_models import write_parakeet, write_whisper
from tests.importers.test_hub import CLIPS, together

pytestmark = pytest.mark.usefixtures("hears_tones")

WHOLE = Piece(np.empty(0), 0, 2, 2)
ENGLISH_ONLY = {"is_multilingual": False, "lang_to_id": None, "task_to_id": None}
KINDS = {
    "multilingual": {},
    "English only": {"generation": ENGLISH_ONLY},
    "128 bins": {"num_mel_bins": 128},
    "distilled": {"encoder_layers": 3, "generation": {"alignment_heads": [[7, 0], [9, 1]]}},
    "float16": {"dtype": torch.float16},
    "bfloat16": {"dtype": torch.bfloat16},
}


@pytest.fixture(scope="module")
def whisper(tmp_path_factory):
    folder = tmp_path_factory.mktemp("whisper")
    return write_whisper(folder, added=["<|0.00|>"], max_target_positions=64)


def load(folder, **options):
    return harken.load(folder, options=harken.DecodeOptions(**options))


def by_transformers(folder, prompt=None, **settings):
    kind = transformers.WhisperForConditionalGeneration
    model = kind.from_pretrained(folder, dtype=torch.float32).eval()
    pieces = transformers.PreTrainedTokenizerFast(tokenizer_file=str(folder / "tokenizer.json"))
    extractor = transformers.WhisperFeatureExtractor(model.config.num_mel_bins, chunk_length=2)
    if model.generation_config.is_multilingual:
        settings.setdefault("task", "transcribe")
    if prompt:
        settings["prompt_ids"] = torch.tensor(pieces.encode(f"<|startofprev|> {prompt}"))
    texts = []
    for clip in CLIPS:
        features = extractor(clip, sampling_rate=16000, return_tensors="pt").input_features
        tokens = model.generate(features, **{"max_new_tokens": 12} | settings)
        texts.append(" ".join(pieces.decode(tokens[0], skip_special_tokens=True).split()))
    return texts


@pytest.mark.parametrize("kind", KINDS)
def test_each_published_kind_gives_the_words_of_transformers(kind, tmp_path):
    folder = write_whisper(tmp_path / "hub", **KINDS[kind])
    assert len(list(folder.glob("*.safetensors"))) > 1
    harken.importers.import_model(folder, tmp_path / "model")
    recognizer = load(tmp_path / "model", guards=False)
    assert together(recognizer) == by_transformers(folder)
    assert recognizer.transcribe(CLIPS[1], 16000).words


@pytest.mark.parametrize(
    "options",
    [{"language": "es"}, {"language": "English"}, {"language": "es", "task": "translate"}],
)
def test_a_language_and_a_task_give_the_words_of_transformers(options, tmp_path):
    folder = write_whisper(tmp_path)
    theirs = by_transformers(folder, **options)
    assert together(load(folder, guards=False, **options)) == theirs and len(set(theirs)) > 1


def test_a_prompt_gives_the_words_of_transformers(tmp_path):
    folder = write_whisper(tmp_path)
    theirs = by_transformers(folder, "re mi", max_new_tokens=9)
    assert together(load(folder, guards=False, prompt="re\nmi")) == theirs
    assert theirs != by_transformers(folder, max_new_tokens=9)


def test_a_prompt_is_text(whisper):
    prompt = "<|en|> <|0.00|> <sos/eos> ñ"
    request = load(whisper, prompt=prompt).decoder.context.request
    pieces = transformers.PreTrainedTokenizerFast(tokenizer_file=str(whisper / "tokenizer.json"))
    text = request.prefix("en")[1:-4]
    assert pieces.decode(text) == f" {prompt}" and max(text) < request.hub_ids[-1]


def test_what_a_model_cannot_do_is_refused(whisper, harken_cli, tmp_path):
    english = write_whisper(tmp_path / "english", generation=ENGLISH_ONLY)
    parakeet = write_parakeet(tmp_path / "parakeet")
    soundfile.write(path := tmp_path / "a.wav", CLIPS[0], 16000)
    for model, flags, message in [
        (whisper, ["--language", "Klingon"], "Choose from: en, es"),
        (whisper, ["--task", "summarise"], "'transcribe' or 'translate'"),
        (whisper, ["--prompt", "do " * 10**6], "limit of 31 tokens"),
        (english, ["--task", "Translate"], "its only task is transcribe"),
        (parakeet, ["--task", "translate"], "only task is transcribe"),
        (parakeet, ["--prompt", "Ada"], "takes no --prompt"),
    ]:
        error = harken_cli("transcribe", model, path, *flags, status=1).err
        assert message in error and error.count("\n") == 1


def test_the_turbo_model_does_not_pretend_to_translate(tmp_path):
    folder = write_whisper(tmp_path, encoder_layers=32, decoder_layers=4)
    with pytest.raises(ConfigError, match="turbo model has not learnt"):
        load(folder, task="translate")


def test_a_tuned_model_keeps_its_languages_forced_tokens_and_task(whisper, tmp_path):
    added = ["<|hsb|>", "<|verbatim|>"]
    ids = transformers.PreTrainedTokenizerFast(
        tokenizer_file=str(write_whisper(tmp_path, added=added) / "tokenizer.json")
    ).get_vocab()
    start = ["<|startoftranscript|>", "<|hsb|>", "<|translate|>", "<|notimestamps|>", added[1]]
    generation = {
        "lang_to_id": {name: ids[name] for name in ("<|en|>", "<|hsb|>")},
        "forced_decoder_ids": [[place, ids[name]] for place, name in enumerate(start) if place],
    }
    stored = json.loads((path := tmp_path / "generation_config.json").read_text())
    path.write_text(json.dumps(stored | generation))
    harken.importers.import_model(tmp_path, folder := tmp_path / "model")
    decoder = harken.load(folder).decoder
    assert (decoder.options.language, decoder.options.task) == ("hsb", "translate")
    assert decoder.context.request.prefix("hsb") == [ids[name] for name in start]
    assert ids["<|transcribe|>"] in load(folder, task="transcribe").decoder.context.request.prefix(
        "en"
    )


def planted(folder, token, times):
    """Make the decoder's output the embedding of one token, whatever its inputs are."""
    id = transformers.PreTrainedTokenizerFast(tokenizer_file=str(folder / "tokenizer.json")).vocab[
        token
    ]
    parts = {
        path: safetensors.torch.load(path.read_bytes()) for path in folder.glob("*.safetensors")
    }
    weights = {name: tensors[name] for tensors in parts.values() for name in tensors}
    weights["model.decoder.layer_norm.weight"].zero_()
    weights["model.decoder.layer_norm.bias"][:] = (
        times * weights["model.decoder.embed_tokens.weight"][id]
    )
    for name in ("weight", "bias"):  # so it attends to all frames alike
        weights[f"model.decoder.layers.0.encoder_attn.q_proj.{name}"].zero_()
    for path, tensors in parts.items():
        safetensors.torch.save_file(tensors, path, {"format": "pt"})
    return folder


def test_a_planted_loop_is_stopped_and_cut(tmp_path, monkeypatch):
    folder = planted(write_whisper(tmp_path, max_target_positions=448), "Ġdo", 9)
    lengths, predict = [], EncoderOutput.predict

    def counting(self, tokens, cache, *rest, **named):
        lengths.append(tokens.shape[1] + (cache.past[0].shape[2] if cache.past else 0))
        return predict(self, tokens, cache, *rest, **named)

    assert load(folder, guards=False).transcribe(CLIPS[1], 16000).text.count("do") > 50
    monkeypatch.setattr(EncoderOutput, "predict", counting)
    assert load(folder).transcribe(CLIPS[1], 16000).text == "do" and max(lengths) < 25


def test_an_added_token_is_written_and_learnt(tmp_path):
    folder = planted(write_whisper(tmp_path / "hub", added=["<|0.00|>", "[né]"]), "[né]", 9)
    harken.importers.import_model(folder, tmp_path / "model")
    recognizer = harken.load(tmp_path / "model")
    assert recognizer.transcribe(CLIPS[1], 16000).text == "[né]" * 12
    assert recognizer.spec.tokenizer.encode("do[né]")[-1] == len(recognizer.spec.tokenizer) - 1


def test_doubtful_words_where_nobody_speaks_are_dropped(tmp_path):
    folder = planted(write_whisper(tmp_path), "<|nospeech|>", 3)
    result = load(folder, guards=False).transcribe(CLIPS[1], 16000)
    assert result.text and result.segment_scores[0].no_speech_prob > 0.6
    assert load(folder).transcribe(CLIPS[1], 16000).text == ""


def test_retries_are_seeded_and_their_scores_are_given(whisper, harken_cli, tmp_path):
    soundfile.write(path := tmp_path / "a.wav", np.concatenate(CLIPS * 3), 16000)
    first, second = (harken_cli("transcribe", whisper, path, "--format", "json").out for _ in "12")
    result = json.loads(first)
    assert first == second and result["language"] in ("en", "es")
    assert len(result["segment_scores"]) == len(result["segments"]) > 1
    assert {each["temperature"] for each in result["segment_scores"]} & {0.2, 0.4}
    assert harken.Transcript.from_dict(
        {key: result[key] for key in result if key != "file"}
    ).language


def test_repetition_stays_as_far_as_attention_moves_on():
    tokens = [9, *[1, 2] * 10]
    for spoken in (5, 13, 21):
        weights = np.eye(50)[None, [*range(spoken), *[spoken - 1] * (21 - spoken)]]
        assert count_spoken_tokens(tokens, weights, 2) == spoken


def test_a_recording_keeps_its_language_unless_it_clearly_changes(whisper, monkeypatch):
    recognizer, predict = load(whisper, guards=False), EncoderOutput.predict
    ids, odds = list(recognizer.spec.description.languages.values()), iter([0.8, 0.3, 0.01, 0.4])

    def leaning(self, tokens, cache, *rest, **named):
        prediction = predict(self, tokens, cache, *rest, **named)
        if tokens.shape[1] == 1 and not cache.past:
            prediction.logits[:, 0, ids] = np.log(
                [(english := next(odds), 1 - english) for _ in tokens]
            )
        return prediction

    monkeypatch.setattr(EncoderOutput, "predict", leaning)
    monkeypatch.setattr("harken.models.whisper.search._MIN_SWITCH_SECONDS", 1)
    pieces = [(piece, recognizer.features(CLIPS[1], 16000)) for piece in [WHOLE] * 4]
    decoded = recognizer.runner().decode(jobs_of(pieces, None, False))
    assert [result.language for _, (result,) in decoded] == ["en", "en", "es", "es"]


def test_the_text_before_a_piece_is_read_only_if_asked(whisper):
    pieces = [(WHOLE, harken.load(whisper).features(CLIPS[1], 16000))] * 2
    for previous_text in (False, True):
        runner = load(whisper, guards=False, previous_text=previous_text).runner()
        first, second = (
            result.text for _, (result,) in runner.decode(jobs_of(pieces, None, False))
        )
        assert (first != second) == previous_text


def test_hotwords_need_no_wider_beam(whisper):
    recognizer = load(whisper, guards=False, language="en")
    plain = recognizer.transcribe(CLIPS[1], 16000).text
    word = next(each for each in ("do", "re", "mi", "fa") if each not in plain.split())
    assert word in recognizer.transcribe(CLIPS[1], 16000, hotwords={word: 20}).text.split()


@pytest.mark.full
@pytest.mark.parametrize("fills", [True, False])
def test_an_export_gives_pytorchs_words_without_pytorch(fills, harken_cli, tmp_path, monkeypatch):
    source = write_whisper(tmp_path / "hub", encoder_layers=2 - fills, max_target_positions=32)
    harken.importers.import_model(source, model := tmp_path / "model")
    shutil.rmtree(source)
    config = (model / "config.yaml").read_text()
    (model / "config.yaml").write_text(config.replace("fill_window: true", f"fill_window: {fills}"))
    monkeypatch.setattr(part_names, "_MAX_WEIGHTS_PER_FILE", 1)
    harken.export.export_model(model, onnx := tmp_path / "onnx")
    assert (onnx / "encoder_2.onnx").exists() != fills
    for options in ({}, {"beam": 3, "prompt": "do", "task": "translate"}):
        assert together(load(onnx, **options)) == together(load(model, **options))
    soundfile.write(path := tmp_path / "a.wav", CLIPS[1], 16000)
    code = "import sys; sys.modules['torch'] = None; from harken.cli import main; main()"
    flags = path, "--format", "ctm", "--no-vad"
    ctm = subprocess.check_output(
        [sys.executable, "-c", code, "transcribe", onnx, *flags], text=True
    )
    assert ctm and ctm == harken_cli("transcribe", model, *flags).out


def test_a_word_before_a_long_pause_ends_within_half_a_second_of_its_sound():
    weights = np.zeros((1, 3, 400))  # for two tokens and the end, in frames of 20 ms
    weights[0, 0, :300], weights[0, 0, 10] = 0.002, 0.4
    weights[0, 1, 300:320] = weights[0, 2, 380:] = 0.05
    path = monotonic_path(weights, np.ones(2))
    assert path.starts[0] <= 10 < path.ends[0] <= 35 and path.starts[1] == 300
