"""The description of any family whose encoder starts with the shared subsampling."""

from collections.abc import Sequence
from typing import Any, ClassVar

from harken.models.description import Description, Example
from harken.models.streaming_state import StreamingState, state_of

_FACTOR = "encoder.subsampling.factor"
# A frame rate suits a corpus if this share of the transcripts fit, with a margin for fast speech.
_MIN_FITTING_SHARE, _MARGIN = 0.95, 1.2


class EncoderDescription(Description):
    """A subclass declares `encoder` with a settings class that has a `subsampling` field."""

    automatic: ClassVar[frozenset[str]] = frozenset({_FACTOR})
    min_bins: ClassVar[int] = 7

    encoder: Any

    def output_frames(self, frames: int) -> int:
        return int(self.encoder.subsampling.output_frames(frames))

    def streaming_state(self) -> StreamingState | None:
        return state_of(self.encoder) if self.has_word_times else None

    def choose_settings(self, examples: Sequence[Example]) -> dict[str, Any]:
        """Subsample by 4 unless the tokens come too fast for that; 2 is twice the work."""
        by_four = self.changed({_FACTOR: 4})
        fitting = sum(
            by_four.output_frames(frames) >= _MARGIN * self.frames_needed(labels)
            for frames, labels in examples
        )
        return {_FACTOR: 4 if fitting >= _MIN_FITTING_SHARE * len(examples) else 2}
