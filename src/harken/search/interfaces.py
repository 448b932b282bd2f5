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
    """A search's result for one utterance. From a graph, the tokens are the graph's words.

    Attributes:
        alignment: the tokens' frames and probabilities. A search that sums over alignments, or
            that goes by attention, has none, and `Encoded.align` finds them if they are wanted.
        alternatives: a graph search's n-best list, which starts with these tokens.
        is_complete: false if no path reached a final state of the graph.
        scores: the measures of confidence, if the search computes them.
        language: the spoken language, if the search detects it.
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

    def init(self, beam_size: int) -> Any:
        """The state of `beam_size` empty hypotheses for each utterance."""

    def step(self, state: Any, tokens: np.ndarray, count: int) -> tuple[Candidates, Any]:
        """Append the (rows,) tokens, which start as `end_id`. Returns (rows, count) candidates."""

    def select(self, state: Any, rows: np.ndarray) -> Any:
        """The state with just these rows. Utterances keep their order; whole ones may leave."""


class Scorer(StepScorer, Protocol):
    def score(self, sequences: Sequence[Sequence[Sequence[int]]]) -> list[np.ndarray]:
        """The log-probability, end included, of each utterance's sequences."""


class Joiner(Protocol):
    """A transducer's predictor and joint network. Only the back end looks into a state."""

    def init(self, rows: int) -> Any:
        """The state of `rows` empty hypotheses."""

    def step(
        self,
        state: Any,
        utterances: np.ndarray,
        times: np.ndarray,
        at_limit: np.ndarray,
        count: int,
    ) -> Candidates:
        """(rows, count) candidates, each row at its own frame. `at_limit` rows give no token."""

    def advance(self, state: Any, rows: np.ndarray, tokens: np.ndarray) -> Any:
        """The state of these rows, each with its token appended unless that is the blank."""


class JointNetwork(Joiner, Protocol):
    """A back end's `Joiner`, which also gives its unpruned scores."""

    def log_probs(self, state: Any, utterances: np.ndarray, times: np.ndarray) -> np.ndarray:
        """(rows, outputs), each row at its own frame. Any durations come after the tokens."""


class TextScorer(Protocol):
    """Scores text alone: a language model, or hotwords. A state has a row for each hypothesis."""

    end_id: int

    def init(self, rows: int) -> Any:
        """The state of `rows` empty hypotheses."""

    def gains(self, state: Any, tokens: np.ndarray) -> np.ndarray:
        """The score that each of the (rows, count) tokens would add. The blank adds 0."""

    def advance(self, state: Any, rows: np.ndarray, tokens: np.ndarray) -> Any:
        """The state of these rows, each with its token appended unless that is the blank."""


@dataclass
class History:
    """What a search has learnt from the earlier pieces of a recording.

    Attributes:
        languages: the expected seconds of speech in each language.
        tokens: the tokens that were recognised last.
    """

    languages: dict[str, float] = field(default_factory=dict)
    tokens: tuple[int, ...] = ()


class PieceInfo(NamedTuple):
    """A batch item's length without padding, in feature frames and seconds, and its history."""

    frames: int
    seconds: float
    history: History


class DecodingContext(NamedTuple):
    """What a search uses besides the audio: a text scorer, or a graph with bonuses for phrases.

    Attributes:
        request: the family's own form of the options; see `Description.request`.
        turn: a lock that is taken in batch order, and guards the histories that batches share.
    """

    text: TextScorer | None = None
    graph: DecodingGraph | None = None
    phrases: Mapping[tuple[int, ...], float] = {}
    request: Any = None
    pieces: Sequence[PieceInfo] = ()
    turn: Callable[[], AbstractContextManager[None]] = nullcontext


NO_CONTEXT = DecodingContext()


class Encoded(Protocol):
    """A batch after the encoder."""

    lengths: np.ndarray  # (batch,) encoder frames, each at least 1

    @property
    def has_ctc(self) -> bool: ...

    def ctc_log_probs(self) -> np.ndarray:
        """The (batch, time, tokens) scores of the frames."""

    def ctc_candidates(self, count: int) -> Candidates:
        """The best tokens of each frame: (batch, time, `count` or fewer)."""

    def align(self, item: int, tokens: Sequence[int]) -> TokenAlignment | None:
        """The frames of these tokens in one utterance, or None if they do not fit."""

    def scorer(self, reverse: bool = False) -> Scorer | None:
        """The left-to-right or right-to-left decoder, if the model has it."""

    def joiner(self) -> JointNetwork | None:
        """The predictor and joint network, if the model is a transducer."""


Search = Callable[[Encoded, DecodeOptions, DecodingContext], Sequence[Hypothesis]]
