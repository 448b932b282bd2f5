"""What a test leaves in its folder: both sets of transcripts, and a self-contained page."""

import base64
import io
from collections import Counter, defaultdict
from pathlib import Path
from typing import Any

import jinja2
import soundfile

from harken import audio, files
from harken.audio.samples import to_mono
from harken.corpus.clips import ClipLoader
from harken.corpus.tally import Problem
from harken.corpus.utterance import Utterance
from harken.evaluation import curves
from harken.evaluation.testing import Evaluation
from harken.evaluation.transcripts import write_transcripts
from harken.models.folder import CONFIG_FILE, METRICS_IN_RUN
from harken.text.normalisation import IGNORED, normalized
from harken.text.scoring import Errors, add_up, align

_WORST_UTTERANCES, _CONFUSIONS, _SPEAKERS, _PROBLEMS = 25, 12, 50, 200
_PLAYBACK_RATE = 16000


def write_results(evaluation: Evaluation, model: str | Path, out: str | Path) -> None:
    """Write `hyp.txt`, `ref.txt` and `report.html`. A model inside its run gets training curves."""
    folder, utterances = Path(out), evaluation.utterances
    ids = [utterance.id for utterance in utterances]
    write_transcripts(folder / "hyp.txt", zip(ids, evaluation.hypotheses, strict=True))
    write_transcripts(folder / "ref.txt", ((each.id, each.text) for each in utterances))
    templates = jinja2.Environment(
        loader=jinja2.PackageLoader("harken.evaluation", "."),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
    )
    page = templates.get_template("report.html").render(
        model=str(model),
        corpus=evaluation.corpus,
        summary=evaluation.summary(),
        ignored=IGNORED.get(evaluation.score.normalize),
        counts=evaluation.tally.counts(),
        problems=evaluation.tally.problems[:_PROBLEMS],
        charts=curves.training_charts(_metrics_of(Path(model))),
        box=(curves.WIDTH, curves.HEIGHT),
        **_analyse(evaluation),
    )
    files.write_text(folder / "report.html", page)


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
            rule = evaluation.score.normalize
            pairs = align(
                *(normalized(each, rule).split() for each in (utterance.text, hypothesis))
            )
            confusions.update(pair for pair in pairs if pair[0] != pair[1])
            wrong.append((utterance, errors, pairs))
    wrong.sort(key=lambda row: (-row[1].total, -row[1].rate))
    speakers = [(name, len(errors), add_up(errors)) for name, errors in by_speaker.items()]
    loader = ClipLoader()
    return {
        "worst": [(*row, _playable(loader, row[0])) for row in wrong[:_WORST_UTTERANCES]],
        "wrong_count": len(wrong),
        "speakers": sorted(speakers, key=lambda row: -row[2].rate)[:_SPEAKERS],
        "speaker_count": len(speakers),
        "confusions": confusions.most_common(_CONFUSIONS),
    }


def _playable(loader: ClipLoader, utterance: Utterance) -> str | None:
    """The utterance as a data URL of MP3, which is small and which every browser plays."""
    clip = loader.load(utterance)
    if isinstance(clip, Problem) or clip.feature_size:
        return None
    stream = io.BytesIO()
    samples = audio.resample(to_mono(clip.samples), clip.rate, _PLAYBACK_RATE)
    soundfile.write(stream, samples, _PLAYBACK_RATE, format="MP3")
    return "data:audio/mpeg;base64," + base64.b64encode(stream.getvalue()).decode()
