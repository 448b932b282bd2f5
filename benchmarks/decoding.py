"""Searches beside Kaldi and flashlight-text: python -m benchmarks.decoding"""

import os
import shutil
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import soundfile
import torch
from flashlight.lib.text import decoder as flashlight

import harken
from benchmarks.kaldi_tools import beside_kaldi, write
from benchmarks.timing import data_folder, median_seconds, restart_under_fair_conditions
from harken import kaldi
from harken.models.layers.scorer import best_candidates
from harken.search.ctc import PrefixSearch
from tests.kaldi import programs

WORDS, HISTORIES, FOLLOWERS = 20_000, 30_000, 28

_FEATURES = (
    "compute-mfcc-feats --config=conf/mfcc.conf {0} ark:feats; "
    "compute-cmvn-stats --spk2utt=ark:test/spk2utt ark:feats ark:cmvn; "
    "apply-cmvn --utt2spk=ark:test/utt2spk ark:cmvn ark:feats ark:- | "
)
_NETWORK = "--frame-subsampling-factor=3 --frames-per-chunk=150"
_SEARCH = "--acoustic-scale=1 --beam=15 --max-active=7000 --min-active=200 --allow-partial"
# As Kaldi's scripts decode; and its decoder without lattices, which gives no confidences.
_COMMANDS = [
    f"{_FEATURES} nnet3-latgen-faster {_NETWORK} {_SEARCH} --lattice-beam=8 final.mdl "
    "graph/HCLG.fst ark:- ark:- | lattice-best-path ark:- ark,t:hyp",
    f"{_FEATURES} nnet3-compute --use-gpu=no {_NETWORK} final.mdl ark:- ark:- | "
    f"decode-faster-mapped {_SEARCH} final.mdl graph/HCLG.fst ark:- ark:/dev/null",
]


def large_graph(model: kaldi.TransitionModel) -> kaldi.Fst:
    """Shaped like a back-off bigram's HCLG, with random words of the model's own phones.

    Each history has a tree of the words that follow it, and an epsilon to the tree of all words.
    """
    random = np.random.default_rng(0)
    # In a chain model, the id before the one that enters a phone is its self-loop.
    entries = np.flatnonzero(model.enters_phone)
    entries = entries[np.unique(model.pdfs[entries], return_index=True)[1]]
    spellings, sizes = random.choice(entries, (WORDS, 8)), random.integers(3, 9, WORDS)
    sources = np.append(np.zeros(WORDS, int), np.arange(1, HISTORIES).repeat(FOLLOWERS))
    words = np.append(np.arange(WORDS), random.integers(WORDS, size=len(sources) - WORDS))
    backing, states = np.arange(1, HISTORIES), HISTORIES
    parts = [(backing, 0 * backing, 0 * backing, random.uniform(1, 3, len(backing)), 0 * backing)]
    for place in range(8):
        keys, at = np.unique(sources * len(model.pdfs) + spellings[words, place], False, True)
        (before, labels), new = np.divmod(keys, len(model.pdfs)), states + np.arange(len(keys))
        parts.append((before, labels, 0 * new, random.uniform(0.7, 2.5, len(new)), new))
        parts.append((new, labels - 1, 0 * new, np.full(len(new), 0.7), new))
        sources, states, ends = new[at], states + len(new), sizes[words] == place + 1
        said, onwards = words[ends] + 1, random.integers(HISTORIES, size=ends.sum())
        parts.append((sources[ends], 0 * said, said, random.uniform(0, 3, len(said)), onwards))
        sources, words = sources[~ends], words[~ends]
    finals = np.where(np.arange(states) < HISTORIES, 1, np.inf)
    return kaldi.Fst.from_arcs(0, finals, *map(np.concatenate, zip(*parts, strict=True)))


def time_graph(title: str, table: str, rounds: int) -> None:
    start = time.process_time()
    recognizer, said = harken.load("."), {}
    loading = time.process_time() - start

    def ours() -> None:
        ids, waves = zip(*kaldi.read_table(table), strict=True)
        features = [recognizer.features(*wave) for wave in waves]
        transcripts = recognizer.transcribe_features(features, [id.split("-")[0] for id in ids])
        said.update(zip(ids, transcripts, strict=True))

    own, *theirs = beside_kaldi(ours, _COMMANDS, table, rounds)
    programs.run(_COMMANDS[0].format(table))
    names = recognizer.spec.tokenizer.tokens
    hypotheses = kaldi.read_table("ark:hyp", "int-vector")
    same = sum(said[id].text == " ".join(names[n] for n in words) for id, words in hypotheses)
    seconds = sum(wave.samples.shape[1] / wave.sample_rate for _, wave in kaldi.read_table(table))
    ratios = " | ".join(f"{each / own:.1f}" for each in theirs)
    print(f"| {title} | {seconds / own:,.0f} | {ratios} | {same} of {len(said)} | {loading:.1f} |")


def time_graphs(data: Path, parts: list[str]) -> None:
    shutil.copytree(
        data / "fixtures/kaldi/an4-chain", ".", copy_function=shutil.copyfile, dirs_exist_ok=True
    )
    for path in (Path(), *Path().rglob("*")):
        path.chmod(0o755)
    waves = sorted(
        (
            f"{each.speaker}-{each.id.split('-')[0]}-b",
            kaldi.Wave(soundfile.read(each.source, dtype="int16")[0][None], 16000),
        )
        for each in harken.corpus.read(data / "data/an4/test.jsonl")
    )
    write("ark:all", waves)
    write("ark:some", waves[:13])
    harken.load(".")  # the imports, which the time for loading leaves out
    print("| Graph | times real time | times Kaldi | without lattices | same words | loading, s |")
    print("|---|--:|--:|--:|--:|--:|")
    if "small" in parts:
        time_graph("an4-chain's", "ark:all", 7)
    if "large" not in parts:
        return
    fst = large_graph(kaldi.read_transition_model("final.mdl"))
    Path("graph/HCLG.fst").unlink()
    programs.run("fstconvert --fst_type=const - graph/HCLG.fst", stdin=fst.to_bytes())
    Path("graph/words.txt").write_text("".join(f"w{n} {n}\n" for n in range(WORDS + 1)))
    Path("graph/phones/word_boundary.int").unlink()
    time_graph(f"{len(fst.arcs):,} arcs, generated", "ark:some", 3)


def time_ctc(frames: int = 300, tokens: int = 5000, beam: int = 10) -> None:
    """Scores as a trained model gives them: mostly a sure blank, and otherwise a few rivals."""
    random = torch.Generator().manual_seed(0)
    logits = 2 * torch.randn(20, frames, tokens, generator=random)
    is_blank = torch.rand(20, frames, generator=random) < 0.75
    logits[..., 0] += 18 * is_blank + 6
    logits.scatter_add_(
        2,
        torch.randint(1, tokens, (20, frames, 3), generator=random),
        13 * ~is_blank[..., None].expand(-1, -1, 3) * 1.0,
    )
    batch, said = logits.log_softmax(-1), {}
    options = flashlight.LexiconFreeDecoderOptions(
        beam_size=beam,
        beam_size_token=beam,
        beam_threshold=50,
        lm_weight=0,
        sil_score=0,
        log_add=True,
        criterion_type=flashlight.CriterionType.CTC,
    )
    peer = flashlight.LexiconFreeDecoder(options, flashlight.ZeroLM(), 0, 0, [])

    def ours() -> None:
        for number, scores in enumerate(batch):
            search = PrefixSearch(beam)
            search.advance(best_candidates(scores, beam))
            said[number] = search.hypotheses()

    def theirs() -> None:
        for scores in batch:
            peer.decode(scores.data_ptr(), frames, tokens)

    taken = median_seconds({"Harken": ours, "flashlight-text": theirs}, 9)
    print("| CTC search | ms for an utterance | times flashlight-text |\n|---|--:|--:|")
    for name, seconds in taken.items():
        print(
            f"| {name} | {1000 * seconds / len(batch):.2f} | "
            f"{taken['flashlight-text'] / seconds:.1f} |"
        )
    print()


if __name__ == "__main__":
    restart_under_fair_conditions()
    parts, data = sys.argv[1:] or ["ctc", "small", "large"], data_folder().resolve()
    if "ctc" in parts:
        time_ctc()
    if {"small", "large"} & set(parts):
        if not programs.INSTALLED:
            sys.exit(programs.ADVICE)
        with tempfile.TemporaryDirectory() as scratch:
            os.chdir(scratch)
            time_graphs(data, parts)
