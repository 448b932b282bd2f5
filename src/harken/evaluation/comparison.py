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
from harken.evaluation.listing import Audio, about_sound, sounds_of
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
_FEWEST_SPEAKERS, _MOST_SHOWN = 5, 200


class Contestant(NamedTuple):
    name: str
    evaluation: Evaluation
    peak_bytes: int | None


@dataclass(frozen=True)
class Comparison:
    """All are scored by one rule, on the same utterances."""

    contestants: list[Contestant]

    @functools.cached_property
    def summary(self) -> dict[str, Any]:
        """Each model's `Score.summary`, and its `Score.compare` with the best one."""
        best = min(self.contestants, key=lambda each: each.evaluation.score.wer)
        speakers = [each.speaker for each in best.evaluation.utterances]
        by_speaker = len(set(filter(None, speakers))) >= _FEWEST_SPEAKERS
        models = []
        for each in self.contestants:
            own, score = each.evaluation, each.evaluation.score
            gap = score.compare(best.evaluation.score, speakers if by_speaker else ())
            speed = {"speed": own.audio_seconds / own.elapsed, "peak_bytes": each.peak_bytes}
            models.append(
                {"model": each.name} | score.summary() | speed | ({} if each is best else gap)
            )
        return {
            "models": models,
            "best": best.name,
            "redrawn": "speakers" if by_speaker else "utterances",
            "rule": describe_rule(best.evaluation.score.normalize, models[0]["replace"]),
        }

    def table(self) -> list[list[str]]:
        rows = [
            ["Model", "WER, %", "95 % interval", "Times real time", "Memory, MB", "Beside the best"]
        ]
        for own in self.summary["models"]:
            verdict = "the best"
            if "p_value" in own:
                verdict = "{:+.2f} ({:+.1f} to {:+.1f}, p = {:.3f}): ".format(
                    own["difference"], *own["difference_interval"], own["p_value"]
                ) + ("worse" if own["p_value"] < 0.05 else "may be luck")
            memory = f"{own['peak_bytes'] / 1e6:,.0f}" if own["peak_bytes"] else ""
            interval = "{:.1f} to {:.1f}".format(*own["wer_interval"])
            rows.append(
                [
                    own["model"],
                    f"{own['wer']:.2f}",
                    interval,
                    f"{own['speed']:.1f}",
                    memory,
                    verdict,
                ]
            )
        return rows

    def write_page(self, path: Path, audio: Audio = 0) -> None:
        evaluations = [each.evaluation for each in self.contestants]
        first, differing = evaluations[0], []
        for at, utterance in enumerate(first.utterances):
            heard = [first.score.words_of(each.hypotheses[at]) for each in evaluations]
            if any(own != heard[0] for own in heard):
                errors = [each.score.words[at].total for each in evaluations]
                differing.append((max(errors) - min(errors), utterance, heard, errors))
        differing.sort(key=lambda row: -row[0])
        shown, worst = [], differing[:_MOST_SHOWN]
        held = range(len(worst))[: None if audio == "all" else audio]
        sounds = sounds_of([row[1] for row in worst], held, path.parent)
        for (_, utterance, heard, errors), sound in zip(worst, sounds, strict=True):
            pairs = (align(first.score.words_of(utterance.text), own) for own in heard)
            rows = list(zip([each.name for each in self.contestants], errors, pairs, strict=True))
            shown.append((utterance, rows, sound))
        write_page(
            path,
            "comparison.html",
            corpus=first.corpus,
            summary=self.summary,
            table=self.table(),
            shown=shown,
            differing=len(differing),
            about_sound=about_sound(sounds),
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
    """One after another, each in a process of its own, so that its memory is its own."""
    next(layouts.scan(corpus, allow_commands))
    if replacements:
        Replacements(replacements)
    for model in models:  # so that a fault in the last does not wait for the others' work
        spec = open_to_decode(model, options, allow_commands)
        spec.description.search(options.over(spec.decode))
    test = functools.partial(
        evaluate,
        corpus=corpus,
        replace=replacements,
        max_skipped=max_skipped,
        allow_commands=allow_commands,
    )
    found, spawn = [], multiprocessing.get_context("spawn")
    for model in models:
        log.info("Testing %s", redacted(model))
        opening = functools.partial(load, model, device, options, allow_commands=allow_commands)
        with ProcessPoolExecutor(1, spawn, follow_parent) as pool:
            try:
                own = pool.submit(_measure, opening, test, layouts.chosen_columns.get()).result()
            except BrokenProcessPool:
                raise HarkenError(
                    f"{model} was killed, perhaps for memory. Leave it out."
                ) from None
            except KeyboardInterrupt:
                for process in multiprocessing.active_children():
                    process.terminate()
                raise
        found.append(Contestant(redacted(model), *own))
    return Comparison(_scored_alike(found, normalize, replacements))


def _measure(opening: Callable[[], Any], test: Callable[..., Evaluation], columns: Any) -> Any:
    layouts.chosen_columns.set(columns)
    evaluation = test(opening())
    # The score holds a cache that cannot be sent, and is made again.
    return replace(evaluation, score=replace(evaluation.score, replacements=None)), peak_bytes()


def _scored_alike(
    found: Sequence[Contestant], normalize: Normalization, replacements: Path | None
) -> list[Contestant]:
    listed = [[(own.id, own.text) for own in each.evaluation.utterances] for each in found]
    if other := next((b for a, b in zip(listed, found, strict=True) if a != listed[0]), None):
        raise DataError(
            f"{found[0].name} and {other.name} do not take the same utterances or references. "
            "Test each with `harken test`."
        )
    references = [reference for _, reference in listed[0]]
    rule = rule_for(normalize, references, *(each.evaluation.hypotheses for each in found))
    scores = (
        text.score(references, each.evaluation.hypotheses, rule, replacements) for each in found
    )
    return [
        each._replace(evaluation=replace(each.evaluation, score=score))
        for each, score in zip(found, scores, strict=True)
    ]
