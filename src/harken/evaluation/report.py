"""Writing a test's hypotheses, references and HTML report."""

from collections import Counter, defaultdict
from pathlib import Path
from typing import Any

from harken.evaluation import curves
from harken.evaluation.listing import AudioCount, Row, listing, pairs_of
from harken.evaluation.testing import Evaluation
from harken.evaluation.transcripts import write_transcripts
from harken.models.folder import CONFIG_FILE, METRICS_IN_RUN
from harken.pages import write_page
from harken.redaction import redacted
from harken.text.normalisation import describe_rule
from harken.text.scoring import Errors, sum_errors

_MAX_CONFUSIONS, _MAX_SPEAKERS = 50, 200
FILES = "hyp.txt", "ref.txt", "report.html"


def write_results(
    evaluation: Evaluation, model: str | Path, out: str | Path, audio: AudioCount = 0
) -> None:
    """Write an evaluation's `hyp.txt`, `ref.txt` and `report.html` into the folder `out`.

    Args:
        model: the model's name or path. If it is inside its run, the report has training curves.
        audio: the number of worst utterances whose audio is embedded in the report, or `all`.
    """
    folder, utterances, score = Path(out), evaluation.utterances, evaluation.score
    rows = [
        Row(each, hypothesis, pairs_of(score.words_of(each.text), score.words_of(hypothesis)))
        for each, hypothesis in zip(utterances, evaluation.hypotheses, strict=True)
    ]
    hyp, ref, page = (folder / name for name in FILES)
    write_transcripts(hyp, ((row.utterance.id, row.hypothesis) for row in rows))
    write_transcripts(ref, ((each.id, each.text) for each in utterances))
    write_page(
        page,
        "test.html",
        model=redacted(model),
        corpus=evaluation.corpus,
        summary=evaluation.summary(),
        settings=_settings(evaluation),
        rule=describe_rule(score.normalize, evaluation.summary()["replace"]),
        counts=evaluation.tally.counts(),
        problems=evaluation.tally.problems,
        all_problems="harken test --json",
        charts=curves.training_charts(_metrics_of(Path(model))),
        listing=listing(rows, folder, audio),
        **_analyse(rows, score.words),
    )


def _settings(evaluation: Evaluation) -> dict[str, str]:
    options = evaluation.options
    shown: dict[str, Any] = {"method": options.method, "beam": options.beam}
    shown |= options.model_dump(exclude_defaults=True)
    shown["precision"] = evaluation.precision or options.precision
    return {name: redacted(str(value)) for name, value in shown.items()}


def _metrics_of(model: Path) -> Path:
    return (model.resolve().parent if (model / CONFIG_FILE).is_file() else model) / METRICS_IN_RUN


def _analyse(rows: list[Row], errors: list[Errors]) -> dict[str, Any]:
    by_speaker: dict[str, list[Errors]] = defaultdict(list)
    for row, row_errors in zip(rows, errors, strict=True):
        if row.utterance.speaker:
            by_speaker[row.utterance.speaker].append(row_errors)
    speakers = [(name, len(counts), sum_errors(counts)) for name, counts in by_speaker.items()]
    confusions = Counter(pair for row in rows for pair in row.pairs if pair[0] != pair[1])
    return {
        "speakers": sorted(speakers, key=lambda row: -row[2].rate)[:_MAX_SPEAKERS],
        "speaker_count": len(speakers),
        "confusions": confusions.most_common(_MAX_CONFUSIONS),
    }
