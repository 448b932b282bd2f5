"""A look-ahead graph and a rescoring model for the tones, made by Kaldi's and OpenFst's programs.

`python -m tests.kaldi.vosk_files` makes them again. OpenFst needs its `lib/fst` in LD_LIBRARY_PATH.
"""

import shutil
import tempfile
from pathlib import Path

from harken.text import estimate_ngrams, write_arpa
from tests.kaldi import programs

MADE = Path(__file__).parent / "made/vosk"
WORDS = ["<eps>", "do", "re", "mi", "fa", "ray", "<s>", "</s>", "#0"]
PHONES = {1: 2, 2: 3, 3: 4, 4: 5, 5: 3}  # of each word: `ray` sounds as `re`
FIRST_PASS = ["do re mi", "mi re fa", "fa do re", "re mi ray do", "fa fa mi do"]
RESCORING = ["do ray mi", "do ray mi fa", "mi re fa", "fa do ray mi", "re do"]


def lexicon():
    """Return HCL as text. A word's label follows its phone. Inputs from 11 on take no frame."""
    lines = ["0 0 11 8", "0 1 2 0 1", "1 1 1 0", "1 0 11 0"]
    lines += [f"0 {n} {2 * n} 0\n{n} {n} {2 * n - 1} 0" for n in sorted(set(PHONES.values()))]
    lines += [f"{n} 0 {12 + (word == 5)} {word}" for word, n in PHONES.items()]
    return "\n".join([*lines, "0\n"])


def make(work):
    (work / "words.txt").write_text("".join(f"{word} {n}\n" for n, word in enumerate(WORDS)))
    (work / "disambig_tid.int").write_text("11\n12\n13\n")
    write_arpa(estimate_ngrams(FIRST_PASS, 3), work / "small.arpa")
    write_arpa(estimate_ngrams(RESCORING, 4), work / "large.arpa")
    rows = [line.split("\t") for line in (work / "large.arpa").read_text().splitlines()]
    rows = [row for row in rows if "<unk>" not in row]
    for row in (row for row in rows if len(row) > 1):
        row[1] = " ".join(str(WORDS.index(word)) for word in row[1].split())
    numbered = "\n".join(map("\t".join, rows)).replace("ngram 1=8", "ngram 1=7")
    programs.run(
        "arpa-to-const-arpa --bos-symbol=6 --eos-symbol=7 - G.carpa", work, numbered.encode()
    )
    programs.run(
        "fstcompile | fstarcsort --sort_type=olabel | "
        "fstconvert --fst_type=olabel_lookahead --save_relabel_opairs=pairs > HCLr.fst",
        work,
        lexicon().encode(),
    )
    new = dict(line.split() for line in (work / "pairs").read_text().splitlines())
    new |= {"0": 0, "6": 20, "7": 21}  # which the lexicon lacks
    listed = (f"{word} {new[str(n)]}\n" for n, word in enumerate(WORDS))
    (work / "relabelled.txt").write_text("".join(listed))
    for line in (
        "arpa2fst --disambig-symbol=#0 --read-symbol-table=words.txt small.arpa G.fst",
        # As mkgraph_lookahead.sh makes it from a G.fst, and from an ARPA file.
        "fstrelabel --relabel_ipairs=pairs G.fst | fstarcsort | "
        "fstconvert --fst_type=const > const.fst",
        "arpa2fst --disambig-symbol=#0 --read-symbol-table=relabelled.txt small.arpa - | "
        "fstproject --project_type=output | fstarcsort | "
        "fstsymbols --isymbols=relabelled.txt --osymbols=relabelled.txt | "
        "fstconvert --fst_type=ngram > ngram.fst",
        "fstconvert --fst_type=vector ngram.fst ngram-as-vector.fst",
    ):
        programs.run(line, work)
    MADE.mkdir(exist_ok=True)
    for pattern in ("*.fst", "*.carpa", "*.int", "words.txt"):
        for path in work.glob(pattern):
            shutil.copy(path, MADE)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        make(Path(folder))
