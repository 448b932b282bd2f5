"""What a test leaves in its folder: both sets of transcripts, and a self-contained page."""

import contextlib
from collections import Counter, defaultdict
from pathlib import Path
from typing import Any

import numpy as np

from harken.audio import blocks
from harken.audio.samples import to_mono
from harken.corpus.clips import ClipLoader
from harken.corpus.tally import Problem
from harken.corpus.utterance import Utterance
from harken.errors import UtteranceError
from harken.evaluation import curves
from harken.evaluation.testing import Evaluation
from harken.evaluation.transcripts import write_transcripts
from harken.models.folder import CONFIG_FILE, METRICS_IN_RUN
from harken.pages import media, write_page
from harken.redaction import redacted
from harken.text.normalisation import describe_rule
from harken.text.scoring import Errors, add_up, align

_WORST_UTTERANCES, _CONFUSIONS, _SPEAKERS, _PROBLEMS = 25, 12, 50, 200
FILES = "hyp.txt", "ref.txt", "report.html"


def write_results(evaluation: Evaluation, model: str | Path, out: str | Path) -> None:
    """Write `hyp.txt`, `ref.txt` and `report.html`. A model inside its run gets training curves."""
    folder, utterances = Path(out), evaluation.utterances
    ids = [utterance.id for utterance in utterances]
    hyp, ref, page = (folder / name for name in FILES)
    write_transcripts(hyp, zip(ids, evaluation.hypotheses, strict=True))
    write_transcripts(ref, ((each.id, each.text) for each in utterances))
    write_page(
        page,
        "test.html",
        model=redacted(model),
        corpus=evaluation.corpus,
        summary=evaluation.summary(),
        rule=describe_rule(evaluation.score.normalize, evaluation.summary()["replace"]),
        counts=evaluation.tally.counts(),
        problems=evaluation.tally.problems[:_PROBLEMS],
        charts=curves.training_charts(_metrics_of(Path(model))),
        **_analyse(evaluation),
    )


def _metrics_of(model: Path) -> Path:
    return (model.resolve().parent if (model / CONFIG_FILE).is_file() else model) / METRICS_IN_RUN


def _analyse(evaluation: Evaluation) -> dict[str, Any]:
    rows = list(
        zip(evaluation.utterances, evaluation.hypotheses, evaluation.score.words, strict=True)
    )
    by_speaker: dict[str, list[Errors]] = defaultdict(list)
    confusions: Counter[tuple[str, str]] = Counter()
    wrong = []
    for utterance, hypothesis, errors in rows:
        if utterance.speaker:
            by_speaker[utterance.speaker].append(errors)
        if errors.total:
            pairs = align(*map(evaluation.score.words_of, (utterance.text, hypothesis)))
            confusions.update(pair for pair in pairs if pair[0] != pair[1])
            wrong.append((utterance, errors, pairs))
    wrong.sort(key=lambda row: (-row[1].total, -row[1].rate))
    speakers = [(name, len(errors), add_up(errors)) for name, errors in by_speaker.items()]
    loader = ClipLoader()
    return {
        "worst": [(*row, playable(loader, row[0])) for row in wrong[:_WORST_UTTERANCES]],
        "wrong_count": len(wrong),
        "speakers": sorted(speakers, key=lambda row: -row[2].rate)[:_SPEAKERS],
        "speaker_count": len(speakers),
        "confusions": confusions.most_common(_CONFUSIONS),
    }


def playable(loader: ClipLoader, utterance: Utterance) -> str | None:
    if isinstance(utterance.source, Path) and utterance.start is None:
        with contextlib.suppress(UtteranceError), blocks.opened(utterance.source) as recording:
            # The page plays only the start of a long talk.
            wanted, taken = media.MOST_SECONDS * recording.rate, []
            for block in blocks.mono(recording, utterance.heard_channel):
                taken.append(block)
                if (wanted := wanted - len(block)) <= 0:
                    break
            return media.sound(np.concatenate(taken), recording.rate)
    clip = loader.load(utterance)
    if isinstance(clip, Problem) or clip.feature_size:
        return None
    return media.sound(to_mono(clip.samples), clip.rate)
