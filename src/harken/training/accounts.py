"""What the passes over the data have used and skipped, on all ranks together."""

import logging

from harken.corpus.tally import Tally, describe_problems
from harken.streamdata import ShardLoader
from harken.training.ranks import Ranks
from harken.training.run_folder import RunFolder

log = logging.getLogger(__name__)


class Accounts:
    def __init__(self, folder: RunFolder, ranks: Ranks, max_skipped: float) -> None:
        self._folder, self._ranks, self._max_skipped = folder, ranks, max_skipped
        self._named: set[str] = set()

    def so_far(self, loader: ShardLoader) -> Tally:
        tally = Tally()
        for part in self._ranks.gather(loader.tally):
            tally.add(part)
        return tally

    def close(self, loader: ShardLoader, name: str) -> Tally:
        """Record what a pass skipped, and name each utterance the first time."""
        tally = self.so_far(loader)
        if tally.problems and self._ranks.is_first:
            tally.write(self._folder.skipped / f"{name}.jsonl")
        tally.check(f"{self._folder.path}, {name}", self._max_skipped, "data.max_skipped")
        news = [problem for problem in tally.problems if problem.id not in self._named]
        self._named.update(problem.id for problem in news)
        if news:
            log.warning("Skipped in %s:\n%s", name, describe_problems(news))
        return tally
