"""Corpora as people have them, which could be read wrongly without any error."""

import csv
import json

import numpy as np
import pytest
import soundfile

from harken import corpus, kaldi
from harken.corpus.clips import ClipLoader
from harken.errors import ConfigError, DataError
from tests.tones import read_manifest, say, write_corpus


@pytest.mark.parametrize("indent", [None, 2])
def test_a_json_array_is_the_manifest_of_its_items(indent, tmp_path):
    records = read_manifest(manifest := write_corpus(tmp_path, 3))
    records[0]["notes"] = "n" * 2_000_000 * (not indent)  # longer than a line may be
    (path := tmp_path / "list.json").write_text(json.dumps(records, indent=indent))
    assert list(corpus.read(path)) == list(corpus.read(manifest))
    path.write_text(json.dumps(records, indent=indent)[:-1])
    with pytest.raises(DataError, match=r"list\.json, line \d+, column \d+"):
        list(corpus.read(path))


def test_a_quoted_cell_may_have_any_number_of_lines(tmp_path):
    soundfile.write(tmp_path / "a.wav", np.zeros(8000 * 4000, np.int16), 8000)
    soundfile.write(tmp_path / "b.wav", say("do"), 8000)
    # Longer than `csv` allows by default. Each distinct line is looked for on disk, so few are.
    lines = [f"line {number % 20}, of a talk that goes on and on" * 2 for number in range(2000)]
    with (tmp_path / "table.csv").open("w", newline="") as stream:
        csv.writer(stream).writerows(
            [("file", "text"), ("a.wav", "\n".join(lines)), ("b.wav", "do")]
        )
    assert [each.text for each in corpus.read(tmp_path / "table.csv")] == [" ".join(lines), "do"]


SHORT_TEXTGRID = """"ooTextFile" "TextGrid" -0.2 0.5 <exists> 1
"IntervalTier" "text" -0.2 0.5 3 -0.2 -0.1 "" -0.1 0.3 "do" 0.3 0.5 "re"
""".replace(" ", "\n")
LONG_TEXTGRID = """File type = "ooTextFile"
Object class = "TextGrid"

xmin = -0.2
xmax = 0.5
tiers? <exists>
size = 1
item []:
    item [1]:
        class = "IntervalTier"
        name = "text"
        xmin = -0.2
        xmax = 0.5
        intervals: size = 2
        intervals [1]:
            xmin = -0.2
            xmax = 0.3
            text = "do"
        intervals [2]:
            xmin = 0.3
            xmax = 0.5
            text = "re"
"""


@pytest.mark.parametrize("grid", [SHORT_TEXTGRID, LONG_TEXTGRID], ids=["short", "long"])
def test_a_textgrid_that_starts_before_its_sound_is_read_from_0(grid, tmp_path):
    soundfile.write(tmp_path / "a.wav", say("do re"), 8000)
    (tmp_path / "a.TextGrid").write_text(grid)
    segments = [(each.text, each.start, each.duration) for each in corpus.read(tmp_path)]
    assert segments == [("do", 0, 0.3), ("re", 0.3, 0.2)]


def test_an_id_on_the_same_line_of_two_lists_is_a_duplicate(tmp_path):
    soundfile.write(tmp_path / "1-2-3.wav", say("do"), 8000)
    (tmp_path / "1-2.trans.txt").write_text("1-2-3 DO\n")
    (tmp_path / "copy.trans.txt").write_text("1-2-3 RE\n")
    problems = []
    assert [each.text for each in corpus.read(tmp_path, on_problem=problems.append)] == ["DO"]
    assert [each.reason for each in problems] == ["duplicate id"]


def test_shards_of_one_channel_do_not_pass_for_those_of_the_mix(tmp_path):
    soundfile.write(tmp_path / "a.wav", np.stack([say("do"), say("do") / 2], 1), 8000)
    (tmp_path / "text").write_text("a do\n")
    (tmp_path / "wav.scp").write_text("a sox a.wav -t wav - |\n")
    corpus.prepare(tmp_path, tmp_path / "out", jobs=1)
    (tmp_path / "wav.scp").write_text("a sox a.wav -c 1 -t wav - |\n")
    with pytest.raises(DataError, match="prepared already"):
        corpus.prepare(tmp_path, tmp_path / "out", jobs=1)


def test_a_common_voice_folder_holds_out_its_dev_and_test_sets(tmp_path):
    write_corpus(tmp_path / "clips", 4)
    for name, numbers in {"validated": "0123", "dev": "2", "test": "3", "train": "0"}.items():
        rows = (f"c{number}\tu{number}.wav\tdo\n" for number in numbers)
        (tmp_path / f"{name}.tsv").write_text("client_id\tpath\tsentence\n" + "".join(rows))
    assert [each.id for each in corpus.read(tmp_path)] == ["u0"]
    (tmp_path / "train.tsv").unlink()
    assert [each.id for each in corpus.read(tmp_path)] == ["u0", "u1"]


def test_a_kaldi_folder_takes_the_first_channel_unless_its_command_mixes(tmp_path):
    stereo = np.random.default_rng(0).integers(-999, 999, (8000, 2), np.int16)
    soundfile.write(tmp_path / "a.wav", stereo, 8000)
    lines = (
        "a.wav",
        "sox a.wav -t wav - |",
        "sox a.wav -t wav - remix 2 |",
        "sox a.wav -c 1 -t wav - |",
    )
    (tmp_path / "wav.scp").write_text("".join(f"u{n} {line}\n" for n, line in enumerate(lines)))
    (tmp_path / "text").write_text("".join(f"u{number} do\n" for number in range(4)))
    loaded = [ClipLoader().load(each).samples.tolist() for each in corpus.read(tmp_path)]
    expected = stereo[:, :1], stereo[:, :1], stereo[:, 1:], stereo
    assert loaded == [samples.tolist() for samples in expected]


CONFS = {
    "--dither=": None,
    "--use-energy=": None,
    "--utt2spk=\n--num-mel-bins=30": {"num_mel_bins": 30},
    "--num-mel-bins=30\n--config=other.conf": {"num_mel_bins": 30},
}


@pytest.fixture
def conf(request, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "other.conf").write_text("--num-mel-bins=40\n")
    (tmp_path / "fbank.conf").write_text(request.param + "\n")
    return CONFS[request.param]


@pytest.mark.parametrize("conf", CONFS, indirect=True)
def test_an_empty_value_and_a_nested_config(conf):
    if conf:
        assert kaldi.read_conf("fbank.conf") == conf
    else:
        with pytest.raises(ConfigError, match=r"line 1: .* has no value"):
            kaldi.read_conf("fbank.conf")


@pytest.mark.full
@pytest.mark.parametrize("conf", CONFS, indirect=True)
def test_kaldi_reads_them_so_too(conf, kaldi_programs, tmp_path):
    soundfile.write("a.wav", say("do", 16000), 16000)
    (tmp_path / "wav.scp").write_text("a a.wav\n")
    command = "compute-fbank-feats --config=fbank.conf scp:wav.scp ark:f.ark"
    if conf:
        kaldi_programs.run(command)
        assert next(iter(kaldi.read_table("ark:f.ark")))[1].shape[1] == conf["num_mel_bins"]
    else:
        with pytest.raises(RuntimeError):
            kaldi_programs.run(command)
