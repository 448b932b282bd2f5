"""Language models in the ARPA format."""

import contextlib
import gzip
import logging
import math
import os
import re
import shlex
from array import array
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple, NoReturn

import numpy as np

from harken import files
from harken.cores import usable_memory
from harken.errors import DataError
from harken.files.array_cache import Arrays, cached_arrays, pack_words, unpack_words
from harken.text.ngrams import END, MAX_ORDER, NEVER, START, UNKNOWN, NgramModel, find

log = logging.getLogger(__name__)

_LOG_10 = math.log(10)
_FIELD = re.compile(r"[^ \t\r]+")  # other spaces may be letters of a word
_COUNT = re.compile(r"ngram\s+(\d{1,2})\s*=\s*(\d{1,18})")
_KENLM_MARK = b"mmap lm "
_BYTES_PER_NGRAM = 150  # at the peak of reading
_CACHED = "keys", "log_probs", "backoffs", "ends", "suffixes"


class _Section(NamedTuple):
    """The line number, word ids, and log10 probability and back-off weight of each n-gram."""

    lines: array
    words: array
    values: array


def read_arpa(path: str | os.PathLike[str]) -> NgramModel:
    """Read an n-gram model from a plain or gzipped ARPA file.

    If the file has no `<unk>`, unknown words get a tenth of the rarest word's probability.
    """
    return _Parser(Path(path)).model()


def open_arpa(path: Path, checksum: str | None = None) -> NgramModel:
    """Like `read_arpa`, but map a large model from the cache. Pass its `checksum` if known."""

    def arrays() -> Arrays:
        ngrams = read_arpa(path)
        fields = {name: np.asarray(getattr(ngrams, name)) for name in _CACHED}
        return fields | {"words": pack_words(ngrams.words)}

    with advising_to_prune(path):
        cached = cached_arrays("n-grams", checksum or files.checksum(path), arrays)
    keys, log_probs, backoffs, ends, suffixes = (cached[name] for name in _CACHED)
    model = NgramModel(unpack_words(cached["words"]), keys, log_probs, backoffs, ends.tolist())
    return model.with_suffixes(suffixes)


@contextlib.contextmanager
def advising_to_prune(path: Path) -> Iterator[None]:
    try:
        yield
    except MemoryError:
        raise DataError(f"{path} is too large for this machine's memory. {_remedy(path)}") from None


def _remedy(path: Path) -> str:
    # Suggest what fits in a quarter of the memory, and at most half of the lines of about 30 bytes.
    count = min(usable_memory() / 4 / _BYTES_PER_NGRAM, path.stat().st_size / 60)
    return (
        f"Prune it, on a larger machine if need be: harken lm {shlex.quote(str(path))} small.arpa "
        f"--prune {max(1, float(f'{count:.1g}')):.0f}"
    )


def is_arpa(path: Path) -> bool:
    """Whether the file's first lines have the ARPA heading."""
    with contextlib.suppress(DataError):  # it may be a corpus that is no text
        return path.is_file() and "\\data\\" in files.read_start(path).lower().split()
    return False


class _Parser:
    def __init__(self, path: Path) -> None:
        with files.open_binary(path) as stream:
            if stream.read(len(_KENLM_MARK)) == _KENLM_MARK:
                raise DataError(f"{path} is KenLM's binary form. Give the ARPA file it came from.")
        self._path, self._ids = path, dict[str, int]()
        self._lines = files.read_lines(path)
        self._number, self._line = 0, ""

    def _fail(self, problem: str, number: int | None = None) -> NoReturn:
        place = f"{self._path}, line {number or self._number}"
        if not number and self._line.lower() != "\\end\\" and not self._next():
            problem = (
                "the file ends here, before \\end\\. It was cut short; copy or write it again."
            )
        raise DataError(f"{place}: {problem}")

    def _next(self) -> str:
        for number, line in self._lines:
            self._number = number
            if line := line.strip():
                return line
        return ""

    def _expect(self, heading: str) -> None:
        if self._line.lower() != heading:
            self._fail(f"expected {heading}, found {self._line[:60]!r}. Correct the file.")

    def model(self) -> NgramModel:
        while (line := self._next()).lower() != "\\data\\":
            if not line:
                raise DataError(
                    f"{self._path} has no line \\data\\, so it is no ARPA model. To make one of a "
                    "text, run `harken lm`."
                )
        counts: list[int] = []
        while match := _COUNT.fullmatch(line := self._next()):
            if int(match[1]) != len(counts) + 1:
                break
            counts.append(int(match[2]))
        self._line = line
        if not 0 < len(counts) <= MAX_ORDER:
            self._fail(f"expected `ngram 1=COUNT` and so on, to an order of at most {MAX_ORDER}.")
        # A header that promises more than the file could hold gets its own error below.
        is_credible = sum(counts) < self._path.stat().st_size
        if is_credible and (needed := sum(counts) * _BYTES_PER_NGRAM) > usable_memory():
            raise DataError(
                f"{self._path} has {sum(counts):,} n-grams, which need {needed / 1e9:.1f} GB, "
                f"and there are {usable_memory() / 1e9:.1f} GB of memory. {_remedy(self._path)}"
            )
        sections = []
        for order, count in enumerate(counts, 1):
            if count or self._line.lower() != "\\end\\":
                self._expect(f"\\{order}-grams:")
                sections.append(self._section(order))
                if (actual := len(sections[-1].lines)) != count:
                    self._fail(
                        f"the header promises {count:,} {order}-grams, and there are {actual:,}. "
                        "Copy the file again, or correct the header."
                    )
        self._expect("\\end\\")
        if not self._ids:
            self._fail("the model has no words. Estimate it again.")
        return self._tree(sections)

    def _section(self, order: int) -> _Section:
        section, ids = _Section(array("q"), array("i"), array("d")), self._ids
        lines, words, values = section
        self._line = ""
        for number, line in self._lines:
            self._number = number
            if not (fields := line.split() if line.isascii() else _FIELD.findall(line)):
                continue
            if fields[0][0] == "\\":
                self._line = line.strip()
                break
            try:
                (backoff,) = fields[order + 1 :] or ("0",)
                if len(fields) <= order:
                    raise ValueError
                values.append(float(fields[0]))
                values.append(float(backoff))
                if order == 1:
                    ids.setdefault(fields[1], len(ids))
                words.extend([ids[word] for word in fields[1 : order + 1]])
            except ValueError:
                self._fail(
                    f"expected a number, {order} word{'s' if order > 1 else ''} and perhaps a "
                    f"back-off weight, found {line[:80]!r}. Correct the line."
                )
            except KeyError as error:
                self._fail(f"the word {error} is not among the 1-grams. Add it there.")
            lines.append(self._number)
        return section

    def _tree(self, sections: list[_Section]) -> NgramModel:
        ids, unigrams = self._ids, sections[0]
        rarest = min((value for value in unigrams.values[::2] if value > -99), default=0)
        for word, log_prob in ((START, -99), (END, 0), (UNKNOWN, rarest - 1)):
            if word not in ids and not (word == UNKNOWN and word.upper() in ids):
                unigrams.lines.append(0)
                unigrams.words.append(ids.setdefault(word, len(ids)))
                unigrams.values.extend((log_prob, 0))
        keys, values, ends = np.array([-1]), [np.zeros((1, 2))], [1]
        for order, section in enumerate(sections, 1):
            lines, rows = np.asarray(section.lines), np.reshape(section.words, (-1, order))
            logs, nodes = np.reshape(section.values, (-1, 2)), np.zeros(len(rows), np.int64)
            self._check(lines[~(logs < (1, 99)).all(1)], "a number is out of range. Correct it.")
            for column in rows.T[:-1]:
                nodes = np.where(nodes < 0, -1, find(keys, nodes * len(ids) + column))
            if len(orphans := lines[nodes < 0]):  # as careless pruning leaves them
                message = (
                    "%s: %d %d-grams whose first words are no n-gram are left out, from line %d on"
                )
                log.warning(message, self._path, len(orphans), order, orphans[0])
                lines, rows, logs, nodes = (each[nodes >= 0] for each in (lines, rows, logs, nodes))
            order_keys = nodes * len(ids) + rows[:, -1]
            by_key = np.argsort(order_keys, kind="stable")
            repeats = by_key[1:][np.diff(order_keys[by_key]) == 0]
            self._check(lines[repeats], "this n-gram is there already. Remove one.")
            keys = np.concatenate([keys, order_keys[by_key]])
            values.append(logs[by_key])
            ends.append(len(keys))
        natural_logs = np.maximum(np.concatenate(values).T * _LOG_10, NEVER)
        log_probs, backoffs = natural_logs.astype(np.float32, order="C")
        backoffs[ends[-2] :] = 0
        return NgramModel(list(ids), keys, log_probs, backoffs, ends)

    def _check(self, bad_lines: np.ndarray, problem: str) -> None:
        if len(bad_lines):
            self._fail(problem, int(bad_lines.min()))


def write_arpa(model: NgramModel, path: str | os.PathLike[str]) -> None:
    """Write an n-gram model as an ARPA file, gzipped if the name ends in `.gz`."""
    with contextlib.ExitStack() as stack:
        stream = stack.enter_context(files.atomic_write(Path(path)))
        if os.fspath(path).endswith(".gz"):
            stream = stack.enter_context(gzip.GzipFile("", "wb", 6, stream, 0))  # type: ignore[assignment]
        stream.writelines(map(str.encode, _lines(model)))


def _lines(model: NgramModel) -> Iterator[str]:
    yield "\\data\\\n"
    yield from (f"ngram {n}={count}\n" for n, count in enumerate(np.diff(model.ends), 1))
    prefixes, first_history = [""], 0
    for order, (first, end) in enumerate(zip(model.ends, model.ends[1:], strict=False), 1):
        histories, words = np.divmod(model.keys[first:end], len(model.words))
        pairs = zip((histories - first_history).tolist(), words.tolist(), strict=True)
        names = [prefixes[history] + model.words[word] for history, word in pairs]
        logs = ((each[first:end] / _LOG_10).tolist() for each in (model.log_probs, model.backoffs))
        yield f"\n\\{order}-grams:\n"
        for name, log_prob, backoff in zip(names, *logs, strict=True):
            yield f"{log_prob:.6g}\t{name}" + (f"\t{backoff:.6g}\n" if backoff else "\n")
        prefixes, first_history = [f"{name} " for name in names], first
    yield "\n\\end\\\n"
