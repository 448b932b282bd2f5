"""What a language model and hotwords do for a model of AN4: python -m benchmarks.language RUN

The rare words are those of AN4's lexicon that its training text has fewer than 15 times.
"""

import sys
import tempfile
from collections import Counter
from pathlib import Path

import names

import harken
from benchmarks.timing import data_folder
from harken import evaluation, text
from harken.text.lexicon import read_lexicon
from harken.text.scoring import align

RARE_BELOW = 15


def row(title: str, recognizer: harken.Recognizer, corpus: Path, rare: set[str]) -> str:
    result = evaluation.evaluate(recognizer, corpus)
    texts = zip(result.utterances, result.hypotheses, strict=True)
    pairs = [pair for each, said in texts for pair in align(each.text.split(), said.split())]
    found = [said == truth for truth, said in pairs if truth in rare]
    others = [(truth, said) for truth, said in pairs if truth not in rare]  # with all insertions
    wrong = sum(truth != said for truth, said in others) / sum(bool(truth) for truth, _ in others)
    return (
        f"| {title} | {result.score.wer:.2f} | {sum(found)} of {len(found)} | {100 * wrong:.2f} |"
    )


def spelt_names() -> list[str]:
    """The commonest of the 1990 US census, letter by letter, as AN4's speakers give their own."""
    counts = {"last": 5000, "first:male": 1200, "first:female": 1200}
    lists = (Path(names.FILES[kind]).read_text().splitlines()[: counts[kind]] for kind in counts)
    return [" ".join(line.split()[0]) for lines in lists for line in lines]


def main(run: str, name: str, scratch: Path) -> None:
    an4 = data_folder() / "data/an4"
    lines = [each.text for each in harken.corpus.read(an4 / "train.jsonl")]
    counts = Counter(" ".join(lines).split())
    rare = {word for word in read_lexicon(an4 / "lexicon.txt") if counts[word] < RARE_BELOW}
    (hotwords := scratch / "rare.txt").write_text("\n".join(sorted(rare)))
    text.write_arpa(text.estimate_ngrams(lines, 3), lm := scratch / "lm.arpa")
    text.write_arpa(text.estimate_ngrams(3 * lines + spelt_names(), 4), wider := scratch / "4.arpa")
    print(f"| {name} set | WER, % | Rare words found | WER of the others, % |\n|---|--:|--:|--:|")
    for title, options in (
        ("Alone", {}),
        ("Hotwords", {"hotwords": hotwords}),
        ("3-gram", {"lm": lm}),
        ("3-gram and hotwords", {"lm": lm, "hotwords": hotwords}),
        ("3-gram in a graph", {"lm": lm, "method": "graph_search"}),
        ("4-gram with spelt names", {"lm": wider}),
    ):
        recognizer = harken.load(run, options=harken.DecodeOptions(**options))
        if "lm" in options and "hotwords" not in options:
            title += ", alpha {} and beta {}".format(
                *evaluation.tune(recognizer, an4 / "dev.jsonl")
            )
        print(row(title, recognizer, an4 / f"{name}.jsonl", rare), flush=True)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        main(sys.argv[1], (*sys.argv[2:], "test")[0], Path(folder))
