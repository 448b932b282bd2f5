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
    """Why an utterance is skipped: `reason` is a fixed phrase, `detail` gives cause and remedy."""

    __slots__ = ()

    def __new__(cls, id: str, reason: str, detail: str) -> Self:
        return super().__new__(cls, redacted(id), reason, redacted(detail))

    @classmethod
    def of(cls, error: UtteranceError, id: str | None = None) -> Self:
        return cls(id or error.id or "", error.reason, error.detail)


def describe_problems(problems: Sequence[Problem], most: int = _NAMED_PER_REASON) -> str:
    """Indented lines that count each reason and name its first `most` utterances."""
    lines = []
    for reason, count in Counter(problem.reason for problem in problems).most_common():
        named = [problem for problem in problems if problem.reason == reason]
        lines.append(f"  {reason}: {count:,}")
        lines += [f"    {id}: {detail}" for id, _, detail in named[:most]]
        if count > most:
            lines.append(f"    and {count - most:,} more")
    return "\n".join(lines)


@dataclass
class Tally:
    used: int = 0
    problems: list[Problem] = field(default_factory=list)

    @property
    def read(self) -> int:
        return self.used + len(self.problems)

    def add(self, other: "Tally") -> None:
        self.used += other.used
        self.problems += other.problems

    def skip(self, error: Exception) -> bool:
        """A handler for the stages of `harken.streamdata`: count the fault, and go on."""
        self.problems.append(
            Problem.of(error)
            if isinstance(error, UtteranceError)
            else Problem("", type(error).__name__, str(error))
        )
        return True

    def counts(self) -> str:
        return f"{self.read:,} read = {self.used:,} used + {len(self.problems):,} skipped"

    def describe(self) -> str:
        return f"{self.counts()}\n{describe_problems(self.problems)}".rstrip()

    def check(self, where: object, max_skipped: float, switch: str) -> None:
        """Stop if nothing is left, or more than that share was skipped. `switch` sets the share."""
        if not self.used:
            raise DataError(f"{where}: no utterance is usable. {self.describe()}")
        if len(self.problems) > max_skipped * self.read:
            share = f"more than {max_skipped:.0%}" if max_skipped else "some utterances"
            raise DataError(
                f"{where}: {share} would be skipped. Mend those utterances, "
                f"or raise {switch}; `harken inspect` lists them. {self.describe()}"
            )

    def write(self, path: Path | str) -> None:
        lines = (json.dumps(problem._asdict()) + "\n" for problem in self.problems)
        storage.write_bytes(str(path), "".join(lines).encode())

    @classmethod
    def load(cls, path: Path | str, used: int) -> Self:
        lines = storage.read_bytes(str(path)).splitlines()
        return cls(used, [Problem(**json.loads(line)) for line in lines])
