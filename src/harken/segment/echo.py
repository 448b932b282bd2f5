"""Telling a channel's own speech from its echo of another channel, by their loudness."""

import itertools
import math
from collections.abc import Iterable, Sequence

import numpy as np

from harken.audio.recording import Blocks
from harken.errors import DataError
from harken.segment.timeline import Span

_FRAME_SECONDS = 0.02
_LONGEST_DELAY_SECONDS, _RINGING_FRAMES = 0.8, 5
_WEAKEST_LOSS_DB = 4  # an echo is at least so much fainter than its source
_OWN_DB = 5  # over the echo that is expected
_SAME_DB = 0.5


class Levels:
    """Of a recording's (frames, channels) blocks."""

    def __init__(self, blocks: Iterable[np.ndarray], rate: int) -> None:
        size, powers, rest = round(_FRAME_SECONDS * rate), [], list[np.ndarray]()
        for block in blocks:
            held = np.concatenate([*rest, block])
            whole, *rest = np.split(held, [len(held) // size * size])
            powers.append(whole.reshape(-1, size, held.shape[1]).var(1))
        self._powers = np.concatenate(powers or [np.empty((0, 1))]).T + 1e-10
        self._frame_seconds = size / rate

    def are_alike(self) -> bool:
        """Whether all channels hold one sound, as in a mono recording that was saved as stereo."""
        is_loud = self._powers.sum(0) > self._powers.sum(0).max(initial=0) / 1000
        levels = 10 * np.log10(self._powers[:, is_loud])
        return bool(levels.max(initial=-100) > -90 and (levels - levels[0]).std(1).max() < _SAME_DB)

    def echoes(self, words: Sequence[Sequence[Span]]) -> list[np.ndarray]:
        """For the words of each channel, whether each is only an echo."""
        found = [np.zeros(len(own), bool) for own in words]
        for own, other in itertools.permutations([at for at, own in enumerate(words) if own], 2):
            heard = self._powers[own]
            expected = self._echo(own, other, words[other]) * 10 ** (_OWN_DB / 10)
            frames = map(self._frames, words[own])
            found[own] |= np.array([heard[at].sum() < expected[at].sum() for at in frames], bool)
        return found

    def _frames(self, span: Span) -> slice:
        start, end = (time / self._frame_seconds for time in span)
        return slice(math.floor(start), math.ceil(end))

    def _echo(self, own: int, other: int, said: Sequence[Span]) -> np.ndarray:
        """The power that `other` is expected to give `own` in each frame."""
        heard, source = self._powers[own], self._powers[other]
        is_said = np.zeros(len(source), bool)
        for span in said:
            is_said[self._frames(span)] = True
        most = round(_LONGEST_DELAY_SECONDS / self._frame_seconds)
        changes = np.diff(np.log(self._powers[[own, other]]), prepend=0).clip(-2, 2)
        ahead = np.pad(changes[0], (0, most))
        delay = int(np.correlate(ahead, changes[1] * is_said).argmax())
        source, is_said = (np.pad(each, (delay, 0))[: len(heard)] for each in (source, is_said))
        is_alone = is_said & (source > heard * 10 ** (_WEAKEST_LOSS_DB / 10))
        if not is_alone.any():
            return np.zeros_like(heard)
        is_loud = is_alone & (source >= np.median(source[is_alone]))
        # An echo follows its source closely. Speech of its own has pauses, which are far lower.
        low, usual = np.percentile(heard[is_loud] / source[is_loud], [10, 50])
        gain = min(usual, low * 10 ** (_OWN_DB / 10))
        ringing = np.convolve(source, 0.5 ** np.arange(_RINGING_FRAMES))[: len(source)] / 2
        return np.asarray(np.minimum(gain, 10 ** (-_OWN_DB / 10)) * np.maximum(source, ringing))


def sides_of(recording: Blocks) -> range:
    """Its channels, which must each have a sound of their own."""
    remedy = "Use --speakers auto, which tells them apart by their voices."
    if recording.channels < 2:
        raise DataError(f"It is mono, so its speakers have no channels of their own. {remedy}")
    if Levels(recording.blocks, recording.rate).are_alike():
        raise DataError(f"Its channels all hold the same sound. {remedy}")
    return range(recording.channels)
