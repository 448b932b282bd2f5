"""Giving each frame the i-vector that Vosk would, which takes even a file as a stream."""

import itertools
from collections.abc import Iterable, Iterator

import numpy as np

from harken.kaldi.ivectors import IvectorExtractor

_STEP_FRAMES = 20  # Vosk takes in so many frames at a time
_CHUNK_FRAMES = 24  # and its network computes so many
_LAG_FRAMES = 2  # a frame's window reaches past its step
_SILENCE_WEIGHT = 0.001


def with_ivectors(
    utterances: Iterable[tuple[np.ndarray, np.ndarray, np.ndarray]],
    extractor: IvectorExtractor,
    right_context: int,
) -> Iterator[np.ndarray]:
    """Yield the network's input for each of a speaker's utterances, with i-vectors appended.

    Each utterance is its normalised features, its raw features, and which of its frames are speech.
    """
    for_network, for_extractor, for_weights = itertools.tee(utterances, 3)
    weights = (np.where(is_speech, 1, _SILENCE_WEIGHT) for _, _, is_speech in for_weights)
    # The delay makes each i-vector end with the last frame of a step that can be spliced.
    delay = _LAG_FRAMES + extractor.options.right_context + 1
    ivectors = extractor.extract((raw for _, raw, _ in for_extractor), weights, delay)
    for (features, _, is_speech), rows in zip(for_network, ivectors, strict=True):
        frames = _frames_counted(is_speech, right_context) + _LAG_FRAMES
        index = frames // extractor.options.ivector_period
        yield np.hstack([features, rows.take(index, 0, mode="clip")])


def _frames_counted(is_speech: np.ndarray, right_context: int) -> np.ndarray:
    """Return, for each frame, how many frames have gone into its i-vector.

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
