"""From audio to a transcript."""

import contextlib
import copy
import io
import os
from collections.abc import Iterable, Iterator, Sequence
from typing import BinaryIO, cast

import numpy as np
from numpy.typing import ArrayLike

from harken.audio.blocks import Resampler, mono, opened
from harken.audio.decoding import Source
from harken.audio.pauses import Piece, cut_at_pauses
from harken.audio.samples import from_array
from harken.errors import ConfigError, DataError, UtteranceError
from harken.features import fbank
from harken.features.options import FbankOptions, StoredOptions
from harken.importers.opening import open_model
from harken.models.folder import ModelSpec
from harken.recognizer.aligning import Alignment, align_scores
from harken.recognizer.backend import Backend
from harken.recognizer.decoder import Decoder
from harken.recognizer.onnx_backend import OnnxNetwork
from harken.recognizer.stitching import stitch
from harken.recognizer.stream import Stream
from harken.recognizer.transcript import Transcript, joined
from harken.search import DecodeOptions
from harken.search.interfaces import Encoded, Guide
from harken.text.phrases import Hotwords

# Attention over a whole utterance costs the square of its length.
MAX_SECONDS = 300
_BATCH_FRAMES, _BATCH_UTTERANCES = 12_000, 64
_GROUP_SECONDS = 100  # of a long recording, decoded together


Audio = Source | BinaryIO | ArrayLike
Heard = tuple[Piece, np.ndarray]  # a piece, without its samples, and its features


class Recognizer:
    """A model and a way to decode with it. `harken.load` makes one."""

    def __init__(
        self, spec: ModelSpec, backend: Backend, options: DecodeOptions | None = None
    ) -> None:
        self.spec = spec
        self._backend = backend
        self.decoder = Decoder(spec, options, getattr(backend, "device", None))

    @property
    def options(self) -> DecodeOptions:
        """Those in use."""
        return self.decoder.options

    @property
    def sample_rate(self) -> int:
        """The model's own rate. Audio at any other is resampled."""
        if isinstance(self.spec.features, StoredOptions):
            raise ConfigError(
                "This model takes stored features, not audio. Make a data directory with `harken "
                "features`, as for its training, and give that to `harken test`."
            )
        return round(self.spec.features.sample_frequency)

    @property
    def has_word_times(self) -> bool:
        return self.spec.description.has_word_times

    def in_language(self, language: str) -> "Recognizer":
        """The same model, for another `language` option. Nothing is loaded again."""
        other = copy.copy(self)
        other.decoder = copy.copy(self.decoder)
        other.decoder.options = self.options.changed({"language": language})
        self.spec.description.search(other.options)
        return other

    def transcribe(
        self,
        audio: Audio,
        sample_rate: int | None = None,
        *,
        channel: int | None = None,
        track: int | None = None,
        hotwords: Hotwords | None = None,
    ) -> Transcript:
        """Transcribe a path, a file's bytes, an open file, or an array at `sample_rate`.

        It may be of any length. An array holds floats in [-1, 1] or 16-bit integers.

        Args:
            channel: of a file, counted from 0; None mixes all.
            track: of a video's audio tracks, counted from 0; None takes the one that plays.
            hotwords: for this call, besides those of the options: phrases, phrases with weights,
                or a file.
        """
        with self._opened(audio, sample_rate, channel, track) as (samples, rate):
            return joined(self.transcribe_blocks(samples, rate, hotwords=hotwords))

    def transcribe_blocks(
        self, blocks: Iterable[np.ndarray], sample_rate: int, *, hotwords: Hotwords | None = None
    ) -> Iterator[Transcript]:
        """From a recording's (samples,) float32 blocks, each piece's transcript as it is ready."""
        guide = self._guide(hotwords)

        def decoded() -> Iterator[tuple[Piece, Transcript]]:
            for group in _in_groups(self.pieces(blocks, sample_rate)):
                pieces, features = zip(*group, strict=True)
                found = self._decode(features, ["one"] * len(group), guide, timed=True)
                yield from zip(pieces, found, strict=True)

        return stitch(decoded())

    def stream(self, sample_rate: int, endpointing: bool = False) -> Stream:
        """For samples that arrive in pieces. `endpointing` hands over each finished utterance."""
        return Stream(self.decoder, self._backend, sample_rate, endpointing)

    def align(self, audio: Audio, text: str, sample_rate: int | None = None) -> Alignment:
        """Find when each word and token of `text` is said, in what `transcribe` takes."""
        self.spec.description.check_aligns()
        with self._opened(audio, sample_rate, None) as (samples, rate):
            return self.align_pieces(self.pieces(samples, rate), text)

    def align_pieces(self, pieces: Iterable[Heard], text: str) -> Alignment:
        step = self.decoder.frame_seconds

        def scores() -> Iterator[tuple[np.ndarray, np.ndarray, float]]:
            first = 0.0
            for piece, features in pieces:
                log_probs = self.ctc_log_probs(features)
                times = piece.start + step * np.arange(len(log_probs))
                is_own, first = (times >= first) & (times < piece.cut), piece.cut
                yield log_probs[is_own], times[is_own], piece.cut

        return align_scores(text, self.spec.tokenizer, scores(), step)

    def pieces(self, blocks: Iterable[np.ndarray], sample_rate: int) -> Iterator[Heard]:
        """A short recording is one piece, and a long one is cut at its pauses."""
        rate, decoder = self.sample_rate, self.decoder
        limits = decoder.piece_seconds, decoder.whole_seconds, self.has_word_times
        for piece in cut_at_pauses(Resampler(sample_rate, rate).through(blocks), rate, *limits):
            yield piece._replace(samples=np.empty(0)), self._compute(piece.samples)

    @contextlib.contextmanager
    def _opened(
        self, audio: Audio, sample_rate: int | None, channel: int | None, track: int | None = None
    ) -> Iterator[tuple[Iterable[np.ndarray], int]]:
        if isinstance(audio, io.BytesIO):
            audio = audio.getvalue()
        if isinstance(audio, str | bytes | os.PathLike) or hasattr(audio, "read"):
            with opened(cast(Source, audio), track=track) as recording:
                yield mono(recording, channel), recording.rate
        elif sample_rate is None:
            raise ConfigError("An array does not tell its rate. Pass sample_rate.")
        elif channel is not None or track is not None:
            raise ConfigError("channel and track are for files. Pass that part of the array alone.")
        else:
            yield [from_array(audio)], sample_rate

    def features(self, audio: Audio, sample_rate: int | None = None) -> np.ndarray:
        """The model's (frames, bins) features of what `transcribe` takes, up to five minutes."""
        with self._opened(audio, sample_rate, None) as (blocks, rate):
            held, room = [], MAX_SECONDS * self.sample_rate
            for block in Resampler(rate, self.sample_rate).through(blocks):
                held.append(block)
                if (room := room - len(block)) < 0:
                    detail = f"it lasts over {MAX_SECONDS} s, which is the limit. Cut it at pauses."
                    raise UtteranceError("too long", detail)
        return self._compute(np.concatenate(held))

    def _compute(self, samples: np.ndarray) -> np.ndarray:
        if not isinstance(self.spec.features, FbankOptions):
            return np.asarray(self.spec.features.compute(samples))
        return fbank(samples, self.sample_rate, **self.spec.features.model_dump() | {"dither": 0})

    def transcribe_features(
        self,
        features: Sequence[np.ndarray],
        speakers: Sequence[str | None] | None = None,
        *,
        hotwords: Hotwords | None = None,
        timed: bool = False,
    ) -> list[Transcript]:
        """Transcribe (frames, bins) arrays in batches. One with too few frames gives no words.

        A model that adapts to a speaker takes each one's utterances together. Word times
        cost a little, and are sure to be there only if `timed`.
        """
        return self._decode(features, speakers, self._guide(hotwords), timed)

    def _guide(self, hotwords: Hotwords | None) -> Guide:
        decoder = self.decoder
        return decoder.guide if hotwords is None else decoder.guide_for(self.options, hotwords)

    def _decode(
        self,
        features: Sequence[np.ndarray],
        speakers: Sequence[str | None] | None,
        guide: Guide,
        timed: bool,
    ) -> list[Transcript]:
        transcripts = [self.decoder.nothing()] * len(features)
        for batch, encoded in self.encode(features, speakers):
            found = self.decoder.decode(encoded, self.options, guide, timed)
            for index, best in zip(batch, found, strict=True):
                transcripts[index] = best
        return transcripts

    def encode(
        self, features: Sequence[np.ndarray], speakers: Sequence[str | None] | None = None
    ) -> Iterator[tuple[list[int], Encoded]]:
        """Batches after the network, with the places of their utterances, the longest first."""
        by_speaker: dict[object, list[int]] = {}
        for index, (frames, speaker) in enumerate(
            zip(features, speakers or [None] * len(features), strict=True)
        ):
            if self._is_long_enough(frames):
                by_speaker.setdefault(speaker or index, []).append(index)
        inputs: dict[int, np.ndarray] = {}
        for own in by_speaker.values():
            inputs.update(
                zip(own, self._backend.adapt([features[index] for index in own]), strict=True)
            )
        order, start = sorted(inputs, key=lambda index: (-len(inputs[index]), index)), 0
        while start < len(order):
            size = min(max(1, _BATCH_FRAMES // len(inputs[order[start]])), _BATCH_UTTERANCES)
            batch, start = order[start : start + size], start + size
            yield batch, self._backend.encode([inputs.pop(index) for index in batch], self.options)

    def ctc_log_probs(self, features: ArrayLike) -> np.ndarray:
        """(frames, bins) features before normalisation to (frames', tokens)."""
        for _, encoded in self.encode([np.asarray(features, np.float32)]):
            return encoded.ctc_log_probs()[0]
        return np.empty((0, len(self.spec.tokenizer)), np.float32)

    def _is_long_enough(self, frames: np.ndarray) -> bool:
        bins = self.spec.features.size
        if frames.ndim != 2 or frames.shape[1] != bins or not np.isfinite(frames).all():
            raise DataError(
                f"The model takes finite features of shape (frames, {bins}), not {frames.shape}. "
                "Recognizer.features makes them."
            )
        return self.spec.description.output_frames(len(frames)) > 0


def _in_groups(pieces: Iterable[Heard]) -> Iterator[list[Heard]]:
    group: list[Heard] = []
    for heard in pieces:
        group.append(heard)
        if heard[0].end - group[0][0].start >= _GROUP_SECONDS:
            yield group
            group = []
    if group:
        yield group


def load(
    model: str | os.PathLike[str],
    device: str | None = None,
    options: DecodeOptions | None = None,
    *,
    family: str | None = None,
    allow_commands: bool = False,
) -> Recognizer:
    """Open a model folder, a run's final model, a hub id, or a Kaldi, WeNet or PaddleSpeech model.

    Args:
        device: `cpu`, `cuda` or `cuda:N`; None takes CUDA if there is one.
        options: how to decode; what they leave out is taken from the model.
        family: the `module:Class` of a family from outside the package, which the model may then
            import. `allow_commands` lets it import any.
    """
    spec = open_model(model, allow_commands, family)
    if spec.is_exported:
        return Recognizer(spec, OnnxNetwork(spec, device), options)
    from harken.models.network import load_network  # PyTorch loads only for a PyTorch model

    return Recognizer(spec, load_network(spec, device), options)
