"""The loop over epochs: steps, logging, validation and checkpoints, until the run is done."""

import logging
import math
import time
from collections.abc import Callable
from typing import Any

from harken.corpus.pool import in_groups
from harken.training.accounts import Accounts
from harken.training.checkpoints import Checkpoints
from harken.training.interrupts import deferred_interrupts
from harken.training.metrics import MetricsLog
from harken.training.step import TrainingStep
from harken.training.validation import Validation

log = logging.getLogger(__name__)

_SECONDS_BEFORE_FORECAST, _STEPS_BEFORE_FORECAST = 20, 5
_TIME_WITH_VALIDATION = 1.1  # for each second of steps


class EpochLoop:
    """Every rank runs one. Only the first has `metrics`, and only it writes.

    Attributes:
        scores: the `Validation.scores` of the weights as they are, if they have been validated.
    """

    def __init__(
        self,
        step: TrainingStep,
        loader: Any,
        validation: Validation,
        checkpoints: Checkpoints,
        accounts: Accounts,
        metrics: MetricsLog | None,
    ) -> None:
        self._step, self._loader, self._validation = step, loader, validation
        self._checkpoints, self._accounts, self._metrics = checkpoints, accounts, metrics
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
        for batches in in_groups(loader, config.accumulate):
            progress, self.scores = self._progress(), None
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
        tally = self._accounts.close(self._loader, f"epoch-{epoch:04}")
        results = validation.run()
        self.scores = validation.scores(results)
        if self._ranks.is_first:
            entry = [*self.scores, epoch]
            self._checkpoints.offer(validation.trainable, self._state, entry, config.keep_best)
        shown = validation.metric.shown.format(self.scores[0])
        if "dev_loss" in results:
            shown = f"dev loss {results['dev_loss']:.2f}, {shown}"
        minutes = self._seconds() * (1 / self._share_done() - 1) / 60
        counts = tally.counts()
        log.info("epoch %d/%d: %s; %s; %.1f min left", epoch, config.epochs, shown, counts, minutes)
        self._loader.set_epoch(epoch)
        return results

    def _log(self, values: dict[str, float], progress: float) -> None:
        sums, self._state.loss_sums = self._state.loss_sums, {}
        utterances = sums.pop("utterances", 0)
        place = {"epoch": progress * self._config.epochs, "seconds": self._seconds()}
        means = {name: total / utterances for name, total in sums.items()}
        if self._metrics:
            self._metrics.write(self._state.step, place | means | values)

    def _save(self) -> None:
        tally, state = self._accounts.so_far(self._loader), self._state
        if self._metrics:
            state.seconds, state.metrics_size = self._seconds(), self._metrics.size
            state.loader = self._loader.state_dict(tally)
            self._checkpoints.save(self._validation.trainable, self._step.optimisation, state)


class _Forecast:
    """Says early how long the run will take. The first step compiles, and so does not count."""

    def __init__(self) -> None:
        self._steps, self._since, self._share, self._is_given = 0, 0.0, 0.0, False

    def after_step(self, share_done: float) -> None:
        self._steps += 1
        if self._steps == 1:
            self._since, self._share = time.monotonic(), share_done
        seconds = time.monotonic() - self._since
        is_early = self._steps <= _STEPS_BEFORE_FORECAST or seconds < _SECONDS_BEFORE_FORECAST
        if self._is_given or is_early:
            return
        left = _TIME_WITH_VALIDATION * seconds * (1 - share_done) / (share_done - self._share)
        minutes, self._is_given = math.ceil(left / 60), True
        shown = f"{minutes} min" if minutes < 100 else f"{minutes / 60:.1f} hours"
        log.info("At this pace, training will take about %s more.", shown)
