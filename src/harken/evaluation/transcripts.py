"""Files of `id words…` lines, as Kaldi writes them."""

from collections.abc import Container, Iterable
from pathlib import Path
from typing import Any

from harken import files, text
from harken.errors import DataError
from harken.recognizer.formats import as_field
from harken.text.normalisation import Normalization, rule_for
from harken.text.scoring import lenient_summary


def as_line(id: str, words: str) -> str:
    return f"{as_field(id)} {words}".rstrip()


def write_transcripts(path: Path, transcripts: Iterable[tuple[str, str]]) -> None:
    files.write_text(path, "".join(as_line(id, words) + "\n" for id, words in transcripts))


def read_transcripts(path: Path) -> dict[str, str]:
    transcripts: dict[str, str] = {}
    for number, id, words in files.read_keyed_lines(path):
        if id in transcripts:
            raise DataError(
                f"{path}, line {number}: the id {id!r} appears twice. Each line needs an id of its "
                "own, then the words."
            )
        transcripts[id] = words
    return transcripts


def score_files(
    reference: str | Path,
    hypothesis: str | Path,
    *,
    against: str | Path | None = None,
    normalize: Normalization = "auto",
    replace: str | Path | None = None,
) -> dict[str, Any]:
    """Score a file of hypotheses against one of references. Each line is an id, then its words.

    Args:
        against: a second system's hypotheses, to compare with by a paired bootstrap.
        replace: a file of phrases, each with what it counts as in scoring.

    Returns:
        The error rates and counts, and the ids `missing` a hypothesis, whose words are errors.
        Under `against` are the same for the second system, and the test of the difference.
    """
    references = read_transcripts(Path(reference))
    if not any(references.values()):
        raise DataError(f"{reference} holds no words. Write an id and its words on each line.")
    paths = [hypothesis, against] if against else [hypothesis]
    systems = [_hypotheses(path, references, reference) for path in paths]
    hypotheses = [[system.get(id, "") for id in references] for system in systems]
    rule = rule_for(normalize, list(references.values()), *hypotheses)
    scores = [text.score(references.values(), texts, rule, replace) for texts in hypotheses]
    summary, *others = (
        score.summary()
        | lenient_summary(references.values(), texts, rule)
        | {"missing": [id for id in references if id not in system]}
        for score, texts, system in zip(scores, hypotheses, systems, strict=True)
    )
    return summary | {"against": others[0] | scores[0].compare(scores[1])} if others else summary


def _hypotheses(path: str | Path, ids: Container[str], reference: str | Path) -> dict[str, str]:
    hypotheses = read_transcripts(Path(path))
    if unknown := [id for id in hypotheses if id not in ids]:
        raise DataError(
            f"{path}: {len(unknown)} of its ids are not in {reference}, such as "
            f"{unknown[:5]}. Give files of one test set, the references first."
        )
    return hypotheses
