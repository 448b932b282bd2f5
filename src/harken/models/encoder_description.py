"""The description of any family whose encoder starts with the shared subsampling."""

from collections.abc import Sequence
from typing import Any, ClassVar

from harken.models.description import Description, Example
from harken.models.stepping import Stepping, stepping_of

_FACTOR = "encoder.subsampling.factor"
# A frame rate suits a corpus if nearly every transcript fits with room for blanks and fast speech.
_ROOM, _NEARLY_ALL = 1.2, 0.95


class EncoderDescription(Description):
    """A subclass gives `encoder` a type that has a `subsampling`."""

    automatic: ClassVar[frozenset[str]] = frozenset({_FACTOR})
    fewest_bins: ClassVar[int] = 7

    encoder: Any

    def output_frames(self, frames: int) -> int:
        return int(self.encoder.subsampling.output_frames(frames))

    def stepping(self) -> Stepping | None:
        return stepping_of(self.encoder) if self.has_word_times else None

    def choose(self, examples: Sequence[Example]) -> dict[str, Any]:
        """Subsample by 4 unless the tokens come too fast for that; 2 is twice the work."""
        slower = self.changed({_FACTOR: 4})
        fitting = sum(
            slower.output_frames(frames) >= _ROOM * self.frames_needed(labels)
            for frames, labels in examples
        )
        return {_FACTOR: 4 if fitting >= _NEARLY_ALL * len(examples) else 2}
