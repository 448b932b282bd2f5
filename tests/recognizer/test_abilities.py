"""Walks the table of docs/models.md."""

import re
from pathlib import Path

import numpy as np
import pytest

import harken
from harken.errors import ConfigError
from harken.export import onnx_files
from harken.models.registry import FAMILIES
from tests.importers import experiment, hub_models
from tests.models.untrained import write_untrained
from tests.tones import say

PAGE = (Path(__file__).parents[2] / "docs/models.md").read_text()
ROWS = re.findall(r"^\| `(\w+)`(?: with `(.*)`)? \| ((?:(?:yes|no) \| ?){4})$", PAGE, re.MULTILINE)
FOREIGN = {
    "kaldi": lambda folder: experiment.write(folder, {}),
    "parakeet": hub_models.write_parakeet,
    "wav2vec2": hub_models.write_ctc,
    "whisper": hub_models.write_whisper,
}


def can(work):
    try:
        work()
    except ConfigError:
        return False
    return True


def test_every_recogniser_has_a_row():
    assert {family for family, _, _ in ROWS} == FAMILIES.keys() - {"lm"}


@pytest.mark.parametrize(("family", "setting", "row"), ROWS)
def test_it_does_what_its_row_says(family, setting, row, tones, harken_cli, tmp_path, monkeypatch):
    folder, corpus = tmp_path / "model", tones.dev
    if family in FOREIGN:
        FOREIGN[family](folder)
    else:
        write_untrained(folder, family, *filter(None, [setting]))
    recognizer, samples = (
        harken.load(folder, options=harken.DecodeOptions(piece_seconds=1, vad=False)),
        say("do re mi fa " * 3),
    )
    if family == "u2_kaldi":
        harken_cli("features", corpus, corpus := tmp_path / "data", "num_mel_bins=80")
        (transcript,) = recognizer.transcribe_features([np.ones((99, 80), np.float32)], timed=True)
    else:
        transcript = recognizer.transcribe(samples, 8000)
        assert len(transcript.segments) > 1 or family == "lfmmi"
    # `tests/export` runs the exporter itself, which is slow.
    monkeypatch.setattr(
        onnx_files, "write_checked", lambda module, path, example, *_: module(**example)
    )
    abilities = [
        transcript.words is not None,
        recognizer.spec.streams,
        can(lambda: harken.evaluation.align_corpus(recognizer, corpus, tmp_path / "aligned")),
        can(lambda: harken.export.export_model(folder, tmp_path / "onnx")),
    ]
    assert can(lambda: recognizer.stream(8000).accept(samples)) == (family != "u2_kaldi")
    assert abilities == [cell == "yes" for cell in re.findall(r"\w+", row)]
    assert recognizer.has_word_times == abilities[0]
