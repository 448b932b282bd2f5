import json
from pathlib import Path

import kaldiio
import numpy as np
import pytest
import soundfile

from harken import corpus, features, kaldi
from harken.errors import DataError, UtteranceError

SAMPLES = {
    name: np.random.default_rng(size).normal(0, 900, size).astype(np.int16)
    for name, size in {"r1": 32000, "r2": 24000}.items()
}
SEGMENTS = {"ann-1": ("r1", 0.1, 0.9), "ann-2": ("r2", 0.5, 1.5), "bob-1": ("r1", 1.0, 1.9)}


def cut(id):
    name, start, end = SEGMENTS[id]
    return SAMPLES[name][round(start * 16000) : round(end * 16000)]


@pytest.fixture(autouse=True)
def data(tmp_path, monkeypatch):
    """A data directory without transcripts. One recording is in an archive."""
    monkeypatch.chdir(tmp_path)
    soundfile.write("r1.wav", SAMPLES["r1"], 16000)
    kaldi.TableWriter("ark:wav.ark").write("r2", kaldi.Wave(SAMPLES["r2"], 16000))
    Path("data").mkdir()
    Path("data/wav.scp").write_text("r1 r1.wav\nr2 wav.ark:3\n")
    Path("data/segments").write_text(
        "".join(f"{id} {r} {a} {b}\n" for id, (r, a, b) in SEGMENTS.items())
    )
    Path("data/utt2spk").write_text("".join(f"{id} {id[:3]}\n" for id in SEGMENTS))
    Path("data/spk2gender").write_text("bob m\nann f\n")
    Path("mfcc.conf").write_text("--num-ceps=20 # more\n--use-energy=false\n")


def test_a_table_has_each_segments_features_in_order(harken_cli):
    done = harken_cli(
        "features", "data", "ark,scp:f.ark,f.scp", "--config", "mfcc.conf", "low-freq=40"
    )
    assert "3 read = 3 used + 0 skipped" in done.err and not done.out
    table = kaldiio.load_scp("f.scp")
    assert list(table) == list(SEGMENTS)
    for id in SEGMENTS:
        expected = features.mfcc(cut(id), 16000, num_ceps=20, use_energy=False, low_freq=40)
        np.testing.assert_array_equal(table[id], expected)


def test_the_bytes_do_not_depend_on_the_jobs_even_with_dither(tones, monkeypatch):
    for jobs in (1, 2):
        corpus.write_features(tones.train, f"ark:{jobs}.ark", options={"dither": 1}, jobs=jobs)
    assert Path("1.ark").read_bytes() == Path("2.ark").read_bytes()
    assert len(kaldi.open_table("ark:1.ark")) == 120


@pytest.mark.parametrize("out", ["data", "elsewhere/copy"])
def test_a_folder_becomes_a_whole_data_directory(out, harken_cli, tmp_path, monkeypatch):
    before = {path: path.read_bytes() for path in Path("data").iterdir()}
    harken_cli("features", "data", out, "--kind", "mfcc", "--add-pitch")
    assert {path: path.read_bytes() for path in before} == before
    monkeypatch.chdir("/")
    folder = kaldi.DataFolder.read(tmp_path / out)
    assert (tmp_path / out / "spk2utt").read_text() == "ann ann-1 ann-2\nbob bob-1\n"
    assert folder.tables["spk2gender"] == {"ann": "f", "bob": "m"}
    assert folder.tables["utt2num_frames"] == {"ann-1": "78", "ann-2": "98", "bob-1": "88"}
    np.testing.assert_array_equal(
        folder.features("bob-1")[:, :13], features.mfcc(cut("bob-1"), 16000)
    )
    ann = np.concatenate([folder.features(id, norm_vars=True) for id in ("ann-1", "ann-2")])
    np.testing.assert_allclose([ann.mean(0), ann.std(0) - 1], np.zeros((2, 16)), atol=1e-4)
    assert corpus.write_features(tmp_path / out, "ark:/dev/null").used == 3


def test_other_layouts_become_directories_that_read_back_alike(harken_cli):
    soundfile.write("two words.flac", np.stack([SAMPLES["r2"], -SAMPLES["r2"] // 2], 1), 16000)
    records = [
        {
            "audio_filepath": "two words.flac",
            "text": "b",
            "channel": 1,
            "id": "x y",
            "speaker": "s",
        },
        {
            "audio_filepath": "r1.wav",
            "text": "a",
            "offset": 0.5,
            "duration": 1,
            "id": "t-1",
            "speaker": "t",
        },
    ]
    Path("list.jsonl").write_text("".join(json.dumps(record) + "\n" for record in records))
    assert "do not sort as their speakers" in harken_cli("features", "list.jsonl", "out").err
    assert [(each.id, each.text, each.speaker) for each in corpus.read("out")] == [
        ("t-1", "a", "t"),
        ("x_y", "b", "s"),
    ]
    harken_cli("features", "out", "ark:again.ark", "--config", "out/conf/harken_fbank.conf")
    for id, again in kaldi.read_table("ark:again.ark"):
        np.testing.assert_array_equal(again, kaldi.DataFolder.read("out").features(id))
    assert "is not empty" in harken_cli("features", "list.jsonl", "out", status=1).err


def test_nothing_of_the_users_is_replaced(harken_cli):
    Path("hidden/.git").mkdir(parents=True)
    harken_cli("features", "data", "hidden")
    assert Path("hidden/.git").is_dir()
    Path("data/conf").mkdir()
    conf = Path("mfcc.conf").rename("data/conf/mfcc.conf")
    before = conf.read_text()
    assert "mfcc: 20 values" in harken_cli("features", "data", "data", "--config", conf).err
    earlier = kaldi.DataFolder.read("data")
    earlier.subset(["bob-1"]).write("bob")
    harken_cli("features", "data", "data", "--config", conf, "num_ceps=7")
    assert conf.read_text() == before
    assert kaldi.DataFolder.read("data").features("bob-1").shape == (88, 7)
    for table in ("bob/feats.scp", "data/.backup/feats.scp"):
        assert kaldi.open_table(f"scp:{table}")["bob-1"].shape == (88, 20)
    raw = earlier.features("bob-1", cmvn=False, norm_vars=False)
    np.testing.assert_array_equal(raw, earlier.features("bob-1"))


def test_warps_in_the_directory_are_used(harken_cli):
    Path("data/spk2warp").write_text("ann 0.9\nbob 1.1\n")
    harken_cli("features", "data", "ark:f.ark")
    expected = features.fbank(cut("bob-1"), 16000, vtln_warp=1.1)
    np.testing.assert_array_equal(kaldi.open_table("ark:f.ark")["bob-1"], expected)
    assert (
        "its own spk2warp"
        in harken_cli("features", "data", "ark:g.ark", "vtln_warp=1.2", status=1).err
    )


def test_bad_recordings_are_named_and_too_many_leave_no_output(harken_cli):
    Path("audio").mkdir()
    for name, size, rate in (("a", 9000, 16000), ("slow", 9000, 8000), ("tiny", 99, 16000)):
        soundfile.write(f"audio/{name}.wav", SAMPLES["r1"][:size], rate)
    assert "more than 20%" in harken_cli("features", "audio", "out", status=1).err
    assert not Path("out").exists()
    said = harken_cli("features", "audio", "ark:f.ark", "--max-skipped", "0.9").err
    assert "slow: it is at 8000 Hz, and the features are for 16000 Hz" in said
    assert "3 read = 1 used + 2 skipped" in said and "too short: 1" in said
    said = harken_cli(
        "features", "audio", "ark:g.ark", "allow_upsample=true", "--max-skipped", "0.4"
    ).err
    assert "2 used" in said


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["data", "f.ark"], "neither a wspecifier nor"),
        (["data", "num_mel_bins=80"], "neither a wspecifier nor"),
        (["scp:data/wav.scp", "ark:f.ark"], "Give the folder"),
        (
            ["data", "ark:f.ark", "--config", "mfcc.conf", "--kind", "fbank"],
            "mfcc.conf, read as options for fbank: unknown key 'num_ceps'",
        ),
        (["data", "ark:f.ark", "num_bins=3"], "Did you mean 'num_mel_bins'"),
    ],
)
def test_wrong_calls_are_explained(arguments, message, harken_cli):
    assert message in harken_cli("features", *arguments, status=1).err
    assert not Path("f.ark").exists()


def test_a_subset_keeps_its_recordings_and_speakers():
    kaldi.DataFolder.read("data").subset(["bob-1"]).write("bob")
    assert {path.name: path.read_text() for path in Path("bob").iterdir()} == {
        "segments": "bob-1 r1 1.0 1.9\n",
        "spk2gender": "bob m\n",
        "spk2utt": "bob bob-1\n",
        "utt2spk": "bob-1 bob\n",
        "wav.scp": f"r1 {Path('r1.wav').absolute()}\n",
    }
    with pytest.raises(UtteranceError, match=r"feats\.scp has no line for 'bob-1'"):
        kaldi.DataFolder.read("bob").features("bob-1")
    with pytest.raises(DataError, match="no utterance 'bob'"):
        kaldi.DataFolder.read("data").subset(["bob"])
    with pytest.raises(DataError, match="has segments of other data"):
        kaldi.DataFolder({"text": {"u": "one"}}).write("bob")
    with pytest.raises(DataError, match="line break"):
        kaldi.DataFolder({"text": {"u": "one\ntwo"}}).write("bad")


@pytest.mark.full
def test_kaldi_takes_our_directory_and_computes_the_same(harken_cli, kaldi_programs):
    harken_cli("features", "data", "out", "--config", "mfcc.conf")
    kaldi_programs.run(
        "extract-segments scp:out/wav.scp out/segments ark:- | "
        "compute-mfcc-feats --config=out/conf/harken_mfcc.conf ark:- ark:mfcc.ark && "
        "compute-cmvn-stats --spk2utt=ark:out/spk2utt scp:out/feats.scp ark:cmvn.ark && "
        "apply-cmvn --utt2spk=ark:out/utt2spk scp:out/cmvn.scp scp:out/feats.scp ark:normal.ark"
    )
    folder = kaldi.DataFolder.read("out")
    for id in SEGMENTS:
        for name, cmvn in (("mfcc", False), ("normal", True)):
            expected = kaldi.open_table(f"ark:{name}.ark")[id]
            np.testing.assert_allclose(folder.features(id, cmvn=cmvn), expected, atol=1e-3)
    for speaker, expected in kaldi.read_table("ark:cmvn.ark"):
        np.testing.assert_allclose(
            kaldi.open_table("scp:out/cmvn.scp")[speaker], expected, rtol=1e-12
        )


def test_a_command_that_mixes_the_channels_is_obeyed():
    left, right = SAMPLES["r1"][:8000], SAMPLES["r2"][:8000]
    soundfile.write("stereo.wav", np.c_[left, right], 16000)
    Path("stereo").mkdir()
    Path("stereo/wav.scp").write_text("a stereo.wav\nb sox stereo.wav -c 1 -t wav - |\n")
    corpus.write_features("stereo", "ark:stereo.ark", jobs=1)
    table = dict(kaldi.read_table("ark:stereo.ark"))
    for id, samples in {"a": left / 32768, "b": (left / 2 + right / 2) / 32768}.items():
        np.testing.assert_allclose(table[id], features.fbank(samples, 16000), atol=1e-3)
