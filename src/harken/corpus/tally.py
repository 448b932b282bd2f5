"""The account of every utterance: read = used + skipped."""

import json
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple, Self

from harken.errors import DataError, UtteranceError
from harken.redaction import redacted
from harken.shards import storage

MAX_SKIPPED = 0.2
SKIPPED_FILE = "skipped.jsonl"
_NAMED_PER_REASON = 5


class _Problem(NamedTuple):
    id: str
    reason: str
    detail: str


class Problem(_Problem):
    """An utterance that was skipped, and why.

    Attributes:
        id: the utterance's id, or its file and line if it has none.
        reason: a short fixed phrase by which problems are counted, such as "missing audio".
        detail: the place, the cause and the remedy.
    """

    __slots__ = ()

    def __new__(cls, id: str, reason: str, detail: str) -> Self:
        return super().__new__(cls, redacted(id), reason, redacted(detail))

    @classmethod
    def of(cls, error: UtteranceError, id: str | None = None) -> Self:
        return cls(id or error.id or "", error.reason, error.detail)


def by_reason(problems: Sequence[Problem]) -> dict[str, list[Problem]]:
    """Group the problems by their reason, the most frequent first."""
    counts = Counter(problem.reason for problem in problems).most_common()
    return {reason: [each for each in problems if each.reason == reason] for reason, _ in counts}


def describe_problems(problems: Sequence[Problem], max_named: int = _NAMED_PER_REASON) -> str:
    """Indented lines that count each reason and name its first `max_named` utterances."""
    lines = []
    for reason, group in by_reason(problems).items():
        lines.append(f"  {reason}: {len(group):,}")
        lines += [f"    {id}: {detail}" for id, _, detail in group[:max_named]]
        if len(group) > max_named:
            lines.append(f"    and {len(group) - max_named:,} more")
    return "\n".join(lines)


@dataclass
class Tally:
    """Accounts for a corpus: `used` counts the good utterances, and `problems` lists the rest."""

    used: int = 0
    problems: list[Problem] = field(default_factory=list)

    @property
    def read(self) -> int:
        return self.used + len(self.problems)

    def add(self, other: "Tally") -> None:
        self.used += other.used
        self.problems += other.problems

    def skip(self, error: Exception) -> bool:
        """Record `error` as a problem and return True, as a `handler` for `harken.streamdata`."""
        if isinstance(error, UtteranceError):
            self.problems.append(Problem.of(error))
        else:
            self.problems.append(Problem("", type(error).__name__, str(error)))
        return True

    def counts(self) -> str:
        return f"{self.read:,} read = {self.used:,} used + {len(self.problems):,} skipped"

    def describe(self) -> str:
        """Return the counts as text, with the first five problems of each reason."""
        return f"{self.counts()}\n{describe_problems(self.problems)}".rstrip()

    def check(self, where: object, max_skipped: float, flag: str) -> None:
        """Raise if nothing is usable or over `max_skipped` is bad. `flag` names that limit."""
        if not self.used:
            raise DataError(f"{where}: no utterance is usable. {self.describe()}")
        if len(self.problems) > max_skipped * self.read:
            share = f"more than {max_skipped:.0%}" if max_skipped else "some utterances"
            raise DataError(
                f"{where}: {share} would be skipped. Mend those utterances, "
                f"or raise {flag}; `harken inspect` lists them. {self.describe()}"
            )

    def write(self, path: Path | str) -> None:
        """Write the problems to a path or a URL, as one JSON object on each line."""
        lines = (json.dumps(problem._asdict()) + "\n" for problem in self.problems)
        storage.write_bytes(str(path), "".join(lines).encode())

    @classmethod
    def load(cls, path: Path | str, used: int) -> Self:
        lines = storage.read_bytes(str(path)).splitlines()
        return cls(used, [Problem(**json.loads(line)) for line in lines])
