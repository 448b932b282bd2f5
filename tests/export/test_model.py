import json
import subprocess
import sys

import numpy as np
import pytest

import harken
from harken import tasks
from harken.errors import HarkenError
from tests.models.untrained import write_untrained
from tests.recognizer.test_stream import MODELS, assert_same, streamed
from tests.tones import read_manifest, say

CLIPS = [say(text) for text in ("do", "re mi fa do re", "fa fa mi")]
CASES = MODELS | {
    "small u2": ("u2", "model.encoder.blocks=1", "model.decoder.reverse_blocks=0"),
    "ds2": ("ds2", "model.encoder.dense=[8]"),
    "tdnnf": ("lfmmi",),
    "u2_st": ("u2_st", "model.decoder.reverse_blocks=0"),
    "predictor": ("transducer", "model.predictor.kind=lstm", "model.predictor.layers=2"),
}
# Every other case streams with a cache, and so takes `chunk` too.
STREAMING = {"ds2": None, "u2_st": None, "tdnnf": "windows"}


def assert_same_hypotheses(source, exported, tmp_path, streaming="cache", **margin):
    harken.text.write_arpa(harken.text.estimate_ngrams(["do re mi fa"]), lm := tmp_path / "lm")
    description = harken.load(source).spec.description
    assert description.streams == (streaming is not None)
    assert bool(description.streaming_state()) == (streaming == "cache")
    chunks = [{}, {"chunk": 4, "left_chunks": 1}] if streaming == "cache" else [{}]
    for method in description.searches:
        for chunking in chunks:
            options = harken.DecodeOptions(
                method=method, beam=4, lm=lm if "graph" in method else None, **chunking
            )
            theirs, ours = (harken.load(each, options=options) for each in (source, exported))
            features = [ours.features(clip, 8000) for clip in CLIPS]
            texts = [
                [each.text for each in one.transcribe_features(features)] for one in (theirs, ours)
            ]
            assert texts[0] == texts[1], method
    if streaming:
        last = streamed(ours, CLIPS[1], 8000, np.random.default_rng(0))[-1]
        assert_same(last, theirs.transcribe(CLIPS[1], 8000), **margin)


@pytest.mark.parametrize(
    "name", [pytest.param(x, marks=[] if x == "small u2" else pytest.mark.full) for x in CASES]
)
def test_every_search_and_the_stream_give_pytorchs_hypotheses(name, tmp_path):
    source = write_untrained(tmp_path / "model", *CASES[name])
    arguments = tasks.RunArguments(output=source, export_path=tmp_path / "onnx")
    tasks.Tester(tasks.Recipe.load(f"{CASES[name][0]}-small"), arguments).run_export()
    assert_same_hypotheses(source, tmp_path / "onnx", tmp_path, STREAMING.get(name, "cache"))


@pytest.mark.full
def test_an_int8_folder_works_without_pytorch(trained_run, tones, harken_cli, tmp_path):
    folder = tmp_path / "int8"
    assert "% of PyTorch" in harken_cli("export", trained_run, folder, "--int8").out
    # Rounding can move a word's edge by one frame of 0.04 s.
    assert_same_hypotheses(trained_run, folder, tmp_path, tolerance=0.041)
    code = "import sys; sys.modules['torch'] = None; from harken.cli import main; main()"
    for command in (["align", "--out", tmp_path / "aligned"], ["test", "--json"]):
        summary = subprocess.check_output(
            [sys.executable, "-c", code, *command, folder, tones.test]
        )
    assert json.loads(summary)["wer"] < 3
    recognizer, records = harken.load(folder), read_manifest(tones.test)[:5]
    features = [recognizer.features(tones.test.parent / row["audio_filepath"]) for row in records]
    alone = [recognizer.transcribe_features([each], timed=True)[0] for each in features]
    assert recognizer.transcribe_features(features, timed=True) == alone
    assert (
        "own precision"
        in harken_cli("test", folder, tones.test, "--precision", "int8", status=1).err
    )
    data = (folder / "encoder.onnx").read_bytes()
    assert b"MatMulInteger" in data and b"site-packages" not in data
    assert "exists already" in harken_cli("export", trained_run, folder, status=1).err
    assert "is an export" in harken_cli("export", folder, tmp_path / "again", status=1).err
    (folder / "head.onnx").write_bytes(data[:100])
    assert "head.onnx is damaged" in harken_cli("test", folder, tones.test, status=1).err


def test_a_file_that_differs_is_not_written(tmp_path, monkeypatch):
    monkeypatch.setattr("harken.export.onnx_files.TOLERANCE", -1)
    with pytest.raises(HarkenError, match="differs from PyTorch"):
        harken.export.export_model(write_untrained(tmp_path / "model", "lfmmi"), tmp_path / "onnx")
    assert [path.name for path in tmp_path.iterdir()] == ["model"]
