"""The figures by which a stretch of a transcript can be doubted (Radford and others, 2022)."""

import zlib
from typing import NamedTuple

LEAST_LOG_PROB, MOST_NO_SPEECH, MOST_COMPRESSION = -1.0, 0.6, 2.4


class SegmentScores(NamedTuple):
    """What a model does not give is None.

    Attributes:
        avg_logprob: the mean log-probability of its tokens.
        no_speech_prob: how likely the model found it that nobody speaks.
        compression_ratio: how many times smaller zlib makes the text, which repetition raises.
        temperature: above 0 if the first reading was rejected and this one was drawn at random.
    """

    avg_logprob: float | None
    no_speech_prob: float | None
    compression_ratio: float
    temperature: float | None


def compression_ratio(text: str) -> float:
    data = text.encode()
    return len(data) / len(zlib.compress(data))
