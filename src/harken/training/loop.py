"""The loop over epochs: steps, logging, validation and checkpoints, until the run is done."""

import logging
import math
import time
from collections.abc import Callable
from typing import Any

from more_itertools import chunked

from harken.training.checkpoints import Checkpoints
from harken.training.interrupts import deferred_interrupts
from harken.training.metrics import MetricsLog
from harken.training.skip_report import SkipReport
from harken.training.step import TrainingStep
from harken.training.validation import Validation

log = logging.getLogger(__name__)

_SECONDS_BEFORE_FORECAST, _STEPS_BEFORE_FORECAST = 20, 5
_VALIDATION_OVERHEAD = 1.1  # the ratio of total time to time in training steps


class EpochLoop:
    """The training loop of one rank. Only rank zero has `metrics` and writes files.

    Attributes:
        scores: the `Validation.scores` of the current weights, if they have been validated.
    """

    def __init__(
        self,
        step: TrainingStep,
        loader: Any,
        validation: Validation,
        checkpoints: Checkpoints,
        skip_report: SkipReport,
        metrics: MetricsLog | None,
    ) -> None:
        self._step, self._loader, self._validation = step, loader, validation
        self._checkpoints, self._skip_report, self._metrics = checkpoints, skip_report, metrics
        self._config, self._ranks, self._state = step.config, step.ranks, step.state
        self._started = time.monotonic() - self._state.seconds
        self._forecast = _Forecast()
        self.scores: list[float] | None = None

    def run(self, on_step: Callable[[float], object] | None) -> None:
        with deferred_interrupts() as interrupted:
            while not self._is_done():
                self._run_epoch(interrupted.is_set, on_step)

    def _run_epoch(
        self, is_interrupted: Callable[[], bool], on_step: Callable[[float], object] | None
    ) -> None:
        loader, state, config = self._loader, self._state, self._config
        for batches in chunked(loader, config.accumulate):
            self.scores = None
            progress = self._progress()
            values = self._step([batch for batch in batches if batch], progress)
            ends_epoch = loader.position == len(loader)
            if ends_epoch:
                values |= self._end_epoch()
            is_last = ends_epoch or self._is_done()
            if is_last or state.step % config.log_every == 0:
                self._log(values, progress)
            must_stop = any(self._ranks.gather(is_interrupted()))
            if is_last or must_stop or state.step % config.checkpoint_every == 0:
                self._save()
            if must_stop:
                log.warning("Saved after step %d. Repeat the command to resume.", state.step)
                raise KeyboardInterrupt
            self._forecast.after_step(self._share_done())
            if on_step:
                on_step(self._share_done())
            if is_last:
                return

    def _is_done(self) -> bool:
        has_all_steps = self._state.step >= (self._config.max_steps or math.inf)
        return has_all_steps or self._loader.epoch >= self._config.epochs

    def _progress(self) -> float:
        loader = self._loader
        return (loader.epoch + loader.position / len(loader)) / self._config.epochs

    def _share_done(self) -> float:
        return max(self._progress(), self._state.step / (self._config.max_steps or math.inf))

    def _seconds(self) -> float:
        return time.monotonic() - self._started

    def _end_epoch(self) -> dict[str, float]:
        config, validation, epoch = self._config, self._validation, self._loader.epoch + 1
        tally = self._skip_report.end_pass(self._loader, f"epoch-{epoch:04}")
        results = validation.run()
        self.scores = validation.scores(results)
        if self._ranks.is_rank_zero:
            entry = [*self.scores, epoch]
            self._checkpoints.save_if_best(
                validation.trainable, self._state, entry, config.keep_best
            )
        summary = validation.metric.template.format(self.scores[0])
        if "dev_loss" in results:
            summary = f"dev loss {results['dev_loss']:.2f}, {summary}"
        minutes = self._seconds() * (1 / self._share_done() - 1) / 60
        counts = tally.counts()
        log.info(
            "epoch %d/%d: %s; %s; %.1f min left", epoch, config.epochs, summary, counts, minutes
        )
        self._loader.set_epoch(epoch)
        return results

    def _log(self, values: dict[str, float], progress: float) -> None:
        sums, self._state.loss_sums = self._state.loss_sums, {}
        utterances = sums.pop("utterances", 0)
        position = {"epoch": progress * self._config.epochs, "seconds": self._seconds()}
        means = {name: total / utterances for name, total in sums.items()}
        if self._metrics:
            self._metrics.write(self._state.step, position | means | values)

    def _save(self) -> None:
        tally, state = self._skip_report.gather(self._loader), self._state
        if self._metrics:
            state.seconds, state.metrics_size = self._seconds(), self._metrics.size
            state.loader = self._loader.state_dict(tally)
            self._checkpoints.save(self._validation.trainable, self._step.optimisation, state)


class _Forecast:
    """Logs one early estimate of the time left. The first step compiles, so it is not timed."""

    def __init__(self) -> None:
        self._steps = 0
        self._start_time = self._start_share = 0.0
        self._is_logged = False

    def after_step(self, share_done: float) -> None:
        self._steps += 1
        if self._steps == 1:
            self._start_time, self._start_share = time.monotonic(), share_done
        seconds = time.monotonic() - self._start_time
        is_early = self._steps <= _STEPS_BEFORE_FORECAST or seconds < _SECONDS_BEFORE_FORECAST
        if self._is_logged or is_early:
            return
        self._is_logged = True
        left = _VALIDATION_OVERHEAD * seconds * (1 - share_done) / (share_done - self._start_share)
        minutes = math.ceil(left / 60)
        duration = f"{minutes} min" if minutes < 100 else f"{minutes / 60:.1f} hours"
        log.info("At this pace, training will take about %s more.", duration)
