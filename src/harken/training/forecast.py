"""Saying early how long a run will take."""

import logging
import math
import time

log = logging.getLogger(__name__)

_SECONDS_TO_WATCH, _STEPS_TO_WATCH = 20, 5
_WITH_VALIDATION = 1.1


class Forecast:
    """The first step compiles kernels, so it does not count."""

    def __init__(self) -> None:
        self._steps, self._since, self._share, self._is_given = 0, 0.0, 0.0, False

    def after_step(self, share_done: float) -> None:
        self._steps += 1
        if self._steps == 1:
            self._since, self._share = time.monotonic(), share_done
        seconds = time.monotonic() - self._since
        if self._is_given or self._steps <= _STEPS_TO_WATCH or seconds < _SECONDS_TO_WATCH:
            return
        left = _WITH_VALIDATION * seconds * (1 - share_done) / (share_done - self._share)
        minutes, self._is_given = math.ceil(left / 60), True
        shown = f"{minutes} min" if minutes < 100 else f"{minutes / 60:.1f} hours"
        log.info("At this pace, training will take about %s more.", shown)
