"""What a search asks of a back end. Only pruned scores cross, as NumPy arrays."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, field
from typing import Any, NamedTuple, Protocol

import numpy as np

from harken.search.alignment import TokenAlignment
from harken.search.graph import DecodingGraph
from harken.search.options import DecodeOptions
from harken.search.scores import SegmentScores

BLANK_ID = 0


class Hypothesis(NamedTuple):
    """What a search finds. In a graph, its tokens are the graph's words.

    Attributes:
        alignment: its tokens' frames and probabilities. A search that sums over alignments, or
            that goes by attention, has none, and `Encoded.align` finds them if they are wanted.
        alternatives: of a graph search: the n-best list, which starts with this one's tokens.
        is_complete: false if no path reached the graph's end.
        scores: if the search judges its own results.
        language: of the speech, if the search finds it.
    """

    tokens: tuple[int, ...]
    score: float
    alignment: TokenAlignment | None = None
    alternatives: tuple["Hypothesis", ...] = ()
    is_complete: bool = True
    scores: SegmentScores | None = None
    language: str | None = None


class Candidates(NamedTuple):
    """The likeliest tokens along the last axis, best first."""

    log_probs: np.ndarray  # float32
    tokens: np.ndarray  # int64


class StepScorer(Protocol):
    """Predicts next tokens. Only the back end looks into a state, so caches stay on its device.

    A state has the same number of rows for each utterance, and an utterance's rows are adjacent.
    """

    end_id: int

    def init(self, rows_each: int) -> Any:
        """The state of empty hypotheses."""

    def step(self, state: Any, tokens: np.ndarray, count: int) -> tuple[Candidates, Any]:
        """Append the (rows,) tokens, at first `end_id`; give (rows, count) candidates."""

    def select(self, state: Any, rows: np.ndarray) -> Any:
        """The state with just these rows. Utterances keep their order; whole ones may leave."""


class Scorer(StepScorer, Protocol):
    def score(self, sequences: Sequence[Sequence[Sequence[int]]]) -> list[np.ndarray]:
        """The log-probability, end included, of each utterance's sequences."""


class Joiner(Protocol):
    """A transducer's predictor and joint network. Only the back end looks into a state."""

    def init(self, rows: int) -> Any:
        """The state of so many empty hypotheses."""

    def step(
        self, state: Any, utterances: np.ndarray, times: np.ndarray, is_full: np.ndarray, count: int
    ) -> Candidates:
        """(rows, count) candidates, each row at its own frame. A full row gives only the blank."""

    def advance(self, state: Any, rows: np.ndarray, tokens: np.ndarray) -> Any:
        """The state of these rows, each with its token appended unless that is the blank."""


class JointNetwork(Joiner, Protocol):
    """A back end's own `Joiner`, which also gives its scores whole."""

    def log_probs(self, state: Any, utterances: np.ndarray, times: np.ndarray) -> np.ndarray:
        """(rows, outputs), each row at its own frame. Any durations come after the tokens."""


class TextScorer(Protocol):
    """Judges text alone: a language model, or hotwords. A state has a row for each hypothesis."""

    end_id: int

    def init(self, rows: int) -> Any:
        """The state of so many empty hypotheses."""

    def gains(self, state: Any, tokens: np.ndarray) -> np.ndarray:
        """What each of the (rows, count) tokens would add. `end_id` ends; the blank adds 0."""

    def advance(self, state: Any, rows: np.ndarray, tokens: np.ndarray) -> Any:
        """The state of these rows, each with its token appended unless that is the blank."""


@dataclass
class History:
    """What a search has learnt from the earlier pieces of a recording.

    Attributes:
        languages: the seconds that were probably spoken in each.
        tokens: the last that were said.
    """

    languages: dict[str, float] = field(default_factory=dict)
    tokens: tuple[int, ...] = ()


class PieceFacts(NamedTuple):
    """Of an item in a batch. Its feature frames and its seconds leave any padding out."""

    frames: int
    seconds: float
    history: History


class DecodingContext(NamedTuple):
    """What a search knows of the language: a scorer, or a graph with bonuses for its words.

    Attributes:
        request: what the family makes of the options; see `Description.request`.
        turn: a search holds it while it uses the pieces' histories, which earlier batches share.
    """

    text: TextScorer | None = None
    graph: DecodingGraph | None = None
    phrases: Mapping[tuple[int, ...], float] = {}
    request: Any = None
    pieces: Sequence[PieceFacts] = ()
    turn: Callable[[], AbstractContextManager[None]] = nullcontext


NO_CONTEXT = DecodingContext()


class Encoded(Protocol):
    """A batch after the encoder."""

    lengths: np.ndarray  # (batch,) encoder frames, each at least 1

    @property
    def has_ctc(self) -> bool: ...

    def ctc_log_probs(self) -> np.ndarray:
        """(batch, time, tokens)."""

    def ctc_candidates(self, count: int) -> Candidates:
        """(batch, time, count or all the tokens)."""

    def align(self, item: int, tokens: Sequence[int]) -> TokenAlignment | None:
        """Where in an utterance these tokens are, if they fit."""

    def scorer(self, reverse: bool = False) -> Scorer | None:
        """The left-to-right or right-to-left decoder, if the model has it."""

    def joiner(self) -> JointNetwork | None:
        """If the model is a transducer."""


Search = Callable[[Encoded, DecodeOptions, DecodingContext], Sequence[Hypothesis]]
