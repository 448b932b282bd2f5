"""Files of `id words…` lines, as Kaldi writes them."""

from collections.abc import Container, Iterable
from pathlib import Path
from typing import Any

from harken import files, text
from harken.errors import DataError
from harken.recognizer.formats import as_field
from harken.text.normalisation import Normalization, rule_for
from harken.text.scoring import lenient

_NAMED_IDS = 5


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
    """The `Score.summary`, and the ids that are `missing` a hypothesis, whose words are errors.

    With a second system's file, `against` has the same of that, and the `Score.compare`.
    """
    references = read_transcripts(Path(reference))
    if not any(references.values()):
        raise DataError(f"{reference} holds no words. Write an id and its words on each line.")

    paths = [hypothesis, *filter(None, [against])]
    systems = [_hypotheses(path, references, reference) for path in paths]
    sides = [[own.get(id, "") for id in references] for own in systems]
    rule = rule_for(normalize, list(references.values()), *sides)
    scores = [text.score(references.values(), said, rule, replace) for said in sides]
    summary, *others = (
        score.summary()
        | lenient(references.values(), said, rule)
        | {"missing": [id for id in references if id not in own]}
        for score, said, own in zip(scores, sides, systems, strict=True)
    )
    return summary | {"against": others[0] | scores[0].compare(scores[1])} if others else summary


def _hypotheses(path: str | Path, ids: Container[str], reference: str | Path) -> dict[str, str]:
    hypotheses = read_transcripts(Path(path))
    if strangers := [id for id in hypotheses if id not in ids]:
        raise DataError(
            f"{path}: {len(strangers)} of its ids are not in {reference}, such as "
            f"{strangers[:_NAMED_IDS]}. Give files of one test set, the references first."
        )
    return hypotheses
