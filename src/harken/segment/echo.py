"""Telling a channel's own speech from its echo of another channel, by their loudness."""

import itertools
import math
from collections.abc import Iterable, Sequence

import numpy as np

from harken.audio.recording import Blocks
from harken.errors import DataError
from harken.segment.timeline import Span

_FRAME_SECONDS = 0.02
_MAX_DELAY_SECONDS, _RINGING_FRAMES = 0.8, 5
_MIN_ECHO_LOSS_DB = 4  # an echo is at least this much fainter than its source
_MARGIN_DB = 5  # a channel's own speech exceeds the expected echo by this much
_SAME_DB = 0.5


class Levels:
    """The power of each channel in each frame, from a recording's (samples, channels) blocks."""

    def __init__(self, blocks: Iterable[np.ndarray], rate: int) -> None:
        size, powers, rest = round(_FRAME_SECONDS * rate), [], list[np.ndarray]()
        for block in blocks:
            samples = np.concatenate([*rest, block])
            whole, *rest = np.split(samples, [len(samples) // size * size])
            powers.append(whole.reshape(-1, size, samples.shape[1]).var(1))
        self._powers = np.concatenate(powers or [np.empty((0, 1))]).T + 1e-10
        self._frame_seconds = size / rate

    def are_alike(self) -> bool:
        """Whether all channels hold one sound, as in a mono recording that was saved as stereo."""
        is_loud = self._powers.sum(0) > self._powers.sum(0).max(initial=0) / 1000
        levels = 10 * np.log10(self._powers[:, is_loud])
        return bool(levels.max(initial=-100) > -90 and (levels - levels[0]).std(1).max() < _SAME_DB)

    def echoes(self, words: Sequence[Sequence[Span]]) -> list[np.ndarray]:
        """For each channel, return a mask of the words that are only an echo of another channel."""
        masks = [np.zeros(len(spans), bool) for spans in words]
        active = [channel for channel, spans in enumerate(words) if spans]
        for channel, other in itertools.permutations(active, 2):
            power = self._powers[channel]
            limit = self._expected_echo(channel, other, words[other]) * 10 ** (_MARGIN_DB / 10)
            frames = map(self._frames, words[channel])
            masks[channel] |= np.array([power[span].sum() < limit[span].sum() for span in frames])
        return masks

    def _frames(self, span: Span) -> slice:
        start, end = (time / self._frame_seconds for time in span)
        return slice(math.floor(start), math.ceil(end))

    def _expected_echo(self, channel: int, other: int, words: Sequence[Span]) -> np.ndarray:
        """Estimate each frame's power that leaks into `channel` from the `words` of `other`."""
        power, source = self._powers[channel], self._powers[other]
        is_word = np.zeros(len(source), bool)
        for span in words:
            is_word[self._frames(span)] = True
        max_delay = round(_MAX_DELAY_SECONDS / self._frame_seconds)
        changes = np.diff(np.log(self._powers[[channel, other]]), prepend=0).clip(-2, 2)
        padded = np.pad(changes[0], (0, max_delay))
        delay = int(np.correlate(padded, changes[1] * is_word).argmax())
        source, is_word = (np.pad(each, (delay, 0))[: len(power)] for each in (source, is_word))
        is_alone = is_word & (source > power * 10 ** (_MIN_ECHO_LOSS_DB / 10))
        if not is_alone.any():
            return np.zeros_like(power)
        is_loud = is_alone & (source >= np.median(source[is_alone]))
        # An echo keeps a steady ratio to its source. In the pauses of real speech the ratio drops.
        low, median = np.percentile(power[is_loud] / source[is_loud], [10, 50])
        gain = min(median, low * 10 ** (_MARGIN_DB / 10))
        ringing = np.convolve(source, 0.5 ** np.arange(_RINGING_FRAMES))[: len(source)] / 2
        return np.asarray(np.minimum(gain, 10 ** (-_MARGIN_DB / 10)) * np.maximum(source, ringing))


def speaker_channels(recording: Blocks) -> range:
    """Return a recording's channel numbers, after checking that the channels differ."""
    remedy = "Use --speakers auto, which tells them apart by their voices."
    if recording.channels < 2:
        raise DataError(f"It is mono, so its speakers have no channels of their own. {remedy}")
    if Levels(recording.blocks, recording.rate).are_alike():
        raise DataError(f"Its channels all hold the same sound. {remedy}")
    return range(recording.channels)
