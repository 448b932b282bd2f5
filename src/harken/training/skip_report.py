"""Counting and reporting the utterances that each pass skips, over all ranks."""

import logging

from harken.corpus.tally import Tally, describe_problems
from harken.streamdata import ShardLoader
from harken.training.ranks import Ranks
from harken.training.run_folder import RunFolder

log = logging.getLogger(__name__)


class SkipReport:
    def __init__(self, folder: RunFolder, ranks: Ranks, max_skipped: float) -> None:
        self._folder, self._ranks, self._max_skipped = folder, ranks, max_skipped
        self._reported: set[str] = set()

    def gather(self, loader: ShardLoader) -> Tally:
        tally = Tally()
        for part in self._ranks.gather(loader.tally):
            tally.add(part)
        return tally

    def end_pass(self, loader: ShardLoader, name: str) -> Tally:
        """Write and check the pass's tally, and log the utterances not reported before."""
        tally = self.gather(loader)
        if tally.problems and self._ranks.is_rank_zero:
            tally.write(self._folder.skipped / f"{name}.jsonl")
        tally.check(f"{self._folder.path}, {name}", self._max_skipped, "data.max_skipped")
        unreported = [problem for problem in tally.problems if problem.id not in self._reported]
        self._reported.update(problem.id for problem in unreported)
        if unreported:
            log.warning("Skipped in %s:\n%s", name, describe_problems(unreported))
        return tally
