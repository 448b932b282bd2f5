"""Which i-vector Vosk gives each frame. It hears a recording piecemeal, even one in a file."""

import itertools
from collections.abc import Iterable, Iterator

import numpy as np

from harken.kaldi.ivectors import IvectorExtractor

_STEP_FRAMES, _CHUNK_FRAMES = 20, 24  # that Vosk takes at a time; that its network computes
_LAG_FRAMES = 2  # a frame's window reaches past its step
_SILENCE_WEIGHT = 0.001


def with_ivectors(
    heard: Iterable[tuple[np.ndarray, np.ndarray, np.ndarray]],
    extractor: IvectorExtractor,
    right_context: int,
) -> Iterator[np.ndarray]:
    """For each of a speaker's utterances: the network's input, with each frame's i-vector after it.

    Args:
        heard: for each, that input, the plain features, and (frames,) whether each is speech.
    """
    for_network, for_extractor, for_weights = itertools.tee(heard, 3)
    weights = (np.where(is_speech, 1, _SILENCE_WEIGHT) for _, _, is_speech in for_weights)
    # So that a row ends with the last frame of a step that can be spliced.
    delay = _LAG_FRAMES + extractor.options.right_context + 1
    ivectors = extractor.extract((plain for _, plain, _ in for_extractor), weights, delay)
    for (own, _, is_speech), rows in zip(for_network, ivectors, strict=True):
        frames = _frames_heard(is_speech, right_context) + _LAG_FRAMES
        yield np.hstack(
            [own, rows.take(frames // extractor.options.ivector_period, 0, mode="clip")]
        )


def _frames_heard(is_speech: np.ndarray, right_context: int) -> np.ndarray:
    """For each of the (frames,), how many have counted in its i-vector.

    The frames of a chunk share the i-vector of the moment when the network first reads one of them.
    Frames that are not yet decoded then count only if the last decoded one was speech.
    """
    chunks = np.arange(len(is_speech)) // _CHUNK_FRAMES
    readers = np.maximum(chunks - -(-right_context // _CHUNK_FRAMES), 0)
    needed = (readers + 1) * _CHUNK_FRAMES + right_context
    arrived = -(-(needed + _LAG_FRAMES) // _STEP_FRAMES) * _STEP_FRAMES - _LAG_FRAMES
    decoded = (arrived - _STEP_FRAMES - right_context) // _CHUNK_FRAMES * _CHUNK_FRAMES
    decoded = decoded.clip(0, len(is_speech))
    return np.where(np.append(False, is_speech)[decoded], arrived, decoded)
