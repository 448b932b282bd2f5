"""The chain model of the fixtures, and variants of it, against Kaldi's own results."""

import shutil
from collections import defaultdict

import numpy as np
import pytest
import soundfile

import harken
from harken import kaldi
from tests.kaldi import extractors

pytestmark = pytest.mark.full
DECODE = (
    "nnet3-latgen-faster --acoustic-scale=1 --frame-subsampling-factor=3 --beam=15 "
    "--lattice-beam=8 --max-active=7000 --allow-partial {} final.mdl graph/HCLG.fst ark:{} "
    "ark:lattices"
)
TO_CTM = (
    "lattice-1best ark:lattices ark:- | lattice-align-words graph/phones/word_boundary.int "
    "final.mdl ark:- ark:- | nbest-to-ctm --frame-shift=0.03 ark:- -"
)


@pytest.fixture(scope="module")
def chain(outside_data):
    return outside_data / "fixtures/kaldi/an4-chain"


@pytest.fixture(scope="module")
def speech(outside_data):
    """By Kaldi's ids, which start with the speaker."""
    utterances = harken.corpus.read(outside_data / "data/an4/test.jsonl")
    clips = {f"{each.speaker}-{each.id.split('-')[0]}-b": each.source for each in utterances}
    return dict(sorted(clips.items()))


@pytest.fixture
def own(chain, speech, kaldi_programs, tmp_path):
    """A copy of the experiment, with Kaldi's features of the test set."""
    folder = shutil.copytree(chain, tmp_path / "exp", copy_function=shutil.copyfile)
    for path in (folder, *folder.rglob("*")):
        path.chmod(0o755)
    with kaldi.TableWriter(f"ark:{folder / 'waves'}") as writer:
        for id, path in speech.items():
            writer.write(id, kaldi.Wave(soundfile.read(path, dtype="int16")[0][None], 16000))
    kaldi_programs.run("compute-mfcc-feats --config=conf/mfcc.conf ark:waves ark:feats", folder)
    return folder


def transcribe(recognizer, speech):
    features = [recognizer.features(path) for path in speech.values()]
    speakers = [id.split("-")[0] for id in speech]
    return dict(zip(speech, recognizer.transcribe_features(features, speakers), strict=True))


def read_ctm(text):
    words = defaultdict(list)
    for id, _, start, length, word in map(str.split, text.splitlines()):
        words[id].append((word, float(start), float(start) + float(length)))
    return words


def check_against_ctm(transcripts, ctm, names=None):
    agreeing = 0
    for id, words in read_ctm(ctm).items():
        said = " ".join(names[int(word)] if names else word for word, *_ in words)
        if said == transcripts[id].text:
            agreeing += 1
            ours = [word[1:3] for word in transcripts[id].words]
            np.testing.assert_allclose(ours, [word[1:] for word in words], atol=0.031)
    return agreeing


def test_hypotheses_costs_and_times_equal_the_stored_ones(chain, speech):
    transcripts = transcribe(harken.load(chain), speech)
    theirs = dict(kaldi.read_table(f"ark:{chain}/decode/hyp_wav.txt", "tokens"))
    assert sum(transcripts[id].text.split() == theirs[id] for id in speech) >= 129
    for id, costs in kaldi.read_table(f"ark:{chain}/decode/costs_wav.txt", "tokens"):
        assert -transcripts[id].alternatives[0].score == pytest.approx(
            sum(map(float, costs)), abs=0.02
        )
    assert check_against_ctm(transcripts, (chain / "expected/words.ctm").read_text()) == 3


def test_wrong_words_have_lower_confidence(chain, speech):
    truth, sure = dict(kaldi.read_table(f"ark:{chain}/test/text", "tokens")), defaultdict(list)
    for id, transcript in transcribe(harken.load(chain), speech).items():
        for word in transcript.words:
            sure[word.text in truth[id]].append(word.confidence)
    assert np.mean(sure[False]) < 0.85 < 0.95 < np.mean(sure[True])


@pytest.mark.parametrize("kind", ["speaker", "online", "i-vectors"])
def test_each_kind_of_adaptation_decodes_as_kaldi_does(kind, own, speech, kaldi_programs):
    def run(line):
        return kaldi_programs.run(line, own).decode()

    flags = ""
    run("apply-cmvn --utt2spk=ark:test/utt2spk ark:test/cmvn.ark ark:feats ark:inputs")
    if kind == "online":
        run(
            "touch online_cmvn conf/online_cmvn.conf; echo --config=conf/online_cmvn.conf > "
            "cmvn_opts"
        )
        run("compute-cmvn-stats ark:feats global_cmvn.stats")
        run("apply-cmvn-online --spk2utt=ark:test/spk2utt global_cmvn.stats ark:feats ark:inputs")
    if kind == "i-vectors":
        (own / "extractor").mkdir()
        extractors.train(
            own / "extractor", "ark:../feats", context=3, size=40, gaussians=64, dim=30
        )
        extractors.extract(own / "extractor", "../test/spk2utt", "ark:../feats", "../ivectors")
        (own / "more").write_text(
            "input-node name=ivector dim=30\ncomponent name=i type=AffineComponent input-dim=30 "
            "output-dim=256 param-stddev=0.15 bias-stddev=0\n"
            "component-node name=i component=i input=ReplaceIndex(ivector, t, 0)\n"
            "component-node name=tdnn1.relu component=tdnn1.relu input=Sum(tdnn1.affine, i)\n"
        )
        run("nnet3-am-copy --nnet-config=more final.mdl new.mdl; mv new.mdl final.mdl")
        flags = "--online-ivectors=ark:ivectors --online-ivector-period=10"
    run(DECODE.format(flags, "inputs"))
    recognizer = harken.load(own)
    transcripts = transcribe(recognizer, speech)
    assert check_against_ctm(transcripts, run(TO_CTM), recognizer.spec.tokenizer.tokens) >= 129
    if kind == "i-vectors":
        feats, theirs = (
            dict(kaldi.read_table(f"ark:{own / name}")) for name in ("feats", "ivectors")
        )
        for _, ids in kaldi.read_table(f"ark:{own}/test/spk2utt", "tokens"):
            ours = recognizer.backend.extractor.extract(feats[id] for id in ids)
            for id, rows in zip(ids, ours, strict=True):
                np.testing.assert_allclose(rows, theirs[id], atol=0.01)
        stored = dict(kaldi.read_table(f"ark:{own}/decode/hyp_wav.txt", "tokens"))
        assert sum(transcripts[id].text.split() != stored[id] for id in speech) > 5  # they matter
