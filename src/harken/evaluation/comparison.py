"""Several models on one corpus: their errors, speed and memory, and where they differ."""

import functools
import logging
import multiprocessing
from collections.abc import Callable, Sequence
from concurrent.futures import ProcessPoolExecutor
from concurrent.futures.process import BrokenProcessPool
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, NamedTuple

from harken import text
from harken.corpus import layouts
from harken.corpus.layouts import Corpus
from harken.corpus.pool import follow_parent
from harken.errors import DataError, HarkenError
from harken.evaluation.listing import AudioCount, audio_clips, audio_notice
from harken.evaluation.testing import Evaluation, evaluate
from harken.models.memory import peak_bytes
from harken.models.opening import open_to_decode
from harken.pages import write_page
from harken.recognizer import load
from harken.redaction import redacted
from harken.search import DecodeOptions
from harken.text.normalisation import Normalization, describe_rule, rule_for
from harken.text.replacements import Replacements
from harken.text.scoring import align

log = logging.getLogger(__name__)

PAGE = "report.html"
_COLUMNS = ["Model", "WER, %", "95 % interval", "Times real time", "Memory, MB", "Beside the best"]
_MIN_SPEAKERS, _MAX_SHOWN = 5, 200


class ModelResult(NamedTuple):
    name: str
    evaluation: Evaluation
    peak_bytes: int | None


@dataclass(frozen=True)
class Comparison:
    """The results of several models on the same utterances, scored by one rule."""

    results: list[ModelResult]

    @functools.cached_property
    def summary(self) -> dict[str, Any]:
        """Return each model's `Score.summary`, and its `Score.compare` with the best model."""
        best = min(self.results, key=lambda each: each.evaluation.score.wer)
        speakers = [each.speaker for each in best.evaluation.utterances]
        by_speaker = len(set(filter(None, speakers))) >= _MIN_SPEAKERS
        groups, models = speakers if by_speaker else (), []
        for result in self.results:
            evaluation = result.evaluation
            entry = {"model": result.name, **evaluation.score.summary()}
            entry["speed"] = evaluation.audio_seconds / evaluation.elapsed
            entry["peak_bytes"] = result.peak_bytes
            if result is not best:
                entry |= evaluation.score.compare(best.evaluation.score, groups)
            models.append(entry)
        return {
            "models": models,
            "best": best.name,
            "redrawn": "speakers" if by_speaker else "utterances",
            "rule": describe_rule(best.evaluation.score.normalize, models[0]["replace"]),
        }

    def table(self) -> list[list[str]]:
        rows = [_COLUMNS]
        for entry in self.summary["models"]:
            verdict = "the best"
            if (p := entry.get("p_value")) is not None:
                low, high = entry["difference_interval"]
                verdict = f"{entry['difference']:+.2f} ({low:+.1f} to {high:+.1f}, p = {p:.3f}): "
                verdict += "worse" if p < 0.05 else "may be luck"
            wer, speed = f"{entry['wer']:.2f}", f"{entry['speed']:.1f}"
            interval = "{:.1f} to {:.1f}".format(*entry["wer_interval"])
            memory = f"{entry['peak_bytes'] / 1e6:,.0f}" if entry["peak_bytes"] else ""
            rows.append([entry["model"], wer, interval, speed, memory, verdict])
        return rows

    def write_page(self, path: Path, audio: AudioCount = 0) -> None:
        names, evaluations, _ = zip(*self.results, strict=True)
        first, differing = evaluations[0], []
        for index, utterance in enumerate(first.utterances):
            hypotheses = [first.score.words_of(each.hypotheses[index]) for each in evaluations]
            if any(words != hypotheses[0] for words in hypotheses):
                errors = [each.score.words[index].total for each in evaluations]
                differing.append((max(errors) - min(errors), utterance, hypotheses, errors))
        differing.sort(key=lambda row: -row[0])
        worst, shown = differing[:_MAX_SHOWN], []
        embedded = range(len(worst))[: None if audio == "all" else audio]
        clips = audio_clips([row[1] for row in worst], embedded, path.parent)
        for (_, utterance, hypotheses, errors), clip in zip(worst, clips, strict=True):
            pairs = (align(first.score.words_of(utterance.text), words) for words in hypotheses)
            shown.append((utterance, list(zip(names, errors, pairs, strict=True)), clip))
        write_page(
            path,
            "comparison.html",
            corpus=first.corpus,
            summary=self.summary,
            table=self.table(),
            shown=shown,
            differing=len(differing),
            audio_notice=audio_notice(clips),
        )


def compare_models(
    corpus: Corpus,
    models: Sequence[str],
    options: DecodeOptions,
    device: str | None,
    *,
    normalize: Normalization = "auto",
    replacements: Path | None = None,
    max_skipped: float = 0,
    allow_commands: bool = False,
) -> Comparison:
    """Test the models one after another, each in its own process so as to measure its memory."""
    # A bad input should fail now, and not after the first models have been tested.
    next(layouts.scan(corpus, allow_commands))
    if replacements:
        Replacements(replacements)
    for model in models:
        spec = open_to_decode(model, options, allow_commands)
        spec.description.search(options.over(spec.decode))
    test = functools.partial(
        evaluate, corpus=corpus, max_skipped=max_skipped, allow_commands=allow_commands
    )
    results, spawn = [], multiprocessing.get_context("spawn")
    for model in models:
        log.info("Testing %s", redacted(model))
        load_model = functools.partial(load, model, device, options, allow_commands=allow_commands)
        with ProcessPoolExecutor(1, spawn, follow_parent) as pool:
            try:
                future = pool.submit(_measure, load_model, test, layouts.chosen_columns.get())
                results.append(ModelResult(redacted(model), *future.result()))
            except BrokenProcessPool:
                message = f"{model} was killed, perhaps for memory. Leave it out."
                raise HarkenError(message) from None
            except KeyboardInterrupt:
                for process in multiprocessing.active_children():
                    process.terminate()
                raise
    return Comparison(_scored_by_one_rule(results, normalize, replacements))


def _measure(load_model: Callable[[], Any], test: Callable[..., Evaluation], columns: Any) -> Any:
    layouts.chosen_columns.set(columns)
    return test(load_model()), peak_bytes()


def _scored_by_one_rule(
    results: Sequence[ModelResult], normalize: Normalization, replacements: Path | None
) -> list[ModelResult]:
    corpora = [[(u.id, u.text) for u in result.evaluation.utterances] for result in results]
    for result, corpus in zip(results, corpora, strict=True):
        if corpus != corpora[0]:
            raise DataError(
                f"{results[0].name} and {result.name} do not take the same utterances or "
                "references. Test each with `harken test`."
            )
    references = [reference for _, reference in corpora[0]]
    hypotheses = [result.evaluation.hypotheses for result in results]
    rule = rule_for(normalize, references, *hypotheses)
    scores = (text.score(references, texts, rule, replacements) for texts in hypotheses)
    return [
        result._replace(evaluation=replace(result.evaluation, score=score))
        for result, score in zip(results, scores, strict=True)
    ]
