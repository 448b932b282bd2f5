"""The measures by which a segment of a transcript is judged (Radford and others, 2022)."""

import zlib
from typing import NamedTuple

MIN_LOG_PROB, MAX_NO_SPEECH, MAX_COMPRESSION = -1.0, 0.6, 2.4


class SegmentScores(NamedTuple):
    """Measures of confidence in a segment. Those that the model does not give are None.

    Attributes:
        avg_logprob: the mean log-probability of the segment's tokens.
        no_speech_prob: the model's probability that nobody speaks.
        compression_ratio: how many times smaller zlib makes the text. Repetition raises it.
        temperature: above 0 if the first hypothesis was rejected and this one was sampled.
    """

    avg_logprob: float | None
    no_speech_prob: float | None
    compression_ratio: float
    temperature: float | None


def compression_ratio(text: str) -> float:
    data = text.encode()
    return len(data) / len(zlib.compress(data))
