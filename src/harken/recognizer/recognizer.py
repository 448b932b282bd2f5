"""From audio to a transcript."""

import contextlib
import copy
import io
import itertools
import os
from collections.abc import Iterable, Iterator, Sequence
from typing import BinaryIO, cast

import numpy as np
from numpy.typing import ArrayLike

from harken.audio.blocks import Resampler, mono, opened
from harken.audio.decoding import Source
from harken.audio.pauses import cut_at_pauses
from harken.audio.samples import from_array
from harken.errors import ConfigError, UtteranceError
from harken.models.folder import ModelSpec
from harken.models.opening import open_to_decode
from harken.recognizer.aligning import Alignment, align_scores
from harken.recognizer.backend import Backend
from harken.recognizer.decoder import Decoder
from harken.recognizer.onnx_backend import OnnxNetwork
from harken.recognizer.runner import BatchRunner, Job, PieceFeatures, Recording, jobs_of
from harken.recognizer.stitching import stitch
from harken.recognizer.stream import Stream
from harken.recognizer.transcript import Transcript, joined
from harken.recognizer.word_matching import align_words
from harken.search import DecodeOptions
from harken.text.phrases import Hotwords

# Attention over a whole utterance costs the square of its length.
MAX_SECONDS = 300


Audio = Source | BinaryIO | ArrayLike


class Recognizer:
    """A model and a way to decode with it. `harken.load` makes one."""

    def __init__(
        self, spec: ModelSpec, backend: Backend, options: DecodeOptions | None = None
    ) -> None:
        self.spec = spec
        self._backend = backend
        self.decoder = Decoder(spec, options, backend.device)

    @property
    def options(self) -> DecodeOptions:
        """Those in use."""
        return self.decoder.options

    @property
    def sample_rate(self) -> int:
        """The model's own rate. Audio at any other is resampled."""
        if not self.spec.features.takes_audio:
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
        other.decoder = self.decoder.changed({"language": language})
        return other

    def runner(self, decoders: Sequence[Decoder] = ()) -> BatchRunner:
        """For many recordings at once; with its own decoder, unless others are given."""
        return BatchRunner(self.spec, self._backend, decoders or [self.decoder])

    def _runner_with(self, hotwords: Hotwords | None) -> BatchRunner:
        return self.runner([] if hotwords is None else [self.decoder.changed({}, hotwords)])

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
        runner = self._runner_with(hotwords)
        jobs = jobs_of(self.pieces(blocks, sample_rate), "one speaker", timed=True)
        return stitch((piece, said) for piece, (said,) in runner.decode(jobs))

    def stream(self, sample_rate: int, endpointing: bool = False) -> Stream:
        """For samples that arrive in pieces. `endpointing` hands over each finished utterance."""
        return Stream(self.decoder, self._backend, sample_rate, endpointing)

    def align(self, audio: Audio, text: str, sample_rate: int | None = None) -> Alignment:
        """Find when each word and token of `text` is said, in what `transcribe` takes."""
        self.spec.description.check_aligns()
        with self._opened(audio, sample_rate, None) as (samples, rate):
            return self.align_pieces(self.pieces(samples, rate), text)

    def align_pieces(self, pieces: Iterable[PieceFeatures], text: str) -> Alignment:
        if not self.spec.description.has_ctc:
            (result,) = self.runner().transcribe([Recording(None, pieces)], timed=True)
            if result.error:
                raise result.error
            heard = result.transcripts[0].words or ()
            return align_words(text, heard, result.seconds, self.spec.tokenizer)
        step = self.decoder.frame_seconds

        def scores() -> Iterator[tuple[np.ndarray, np.ndarray, float]]:
            first = 0.0
            for piece, features in pieces:
                log_probs = self.ctc_log_probs(features)
                times = piece.start + step * np.arange(len(log_probs))
                is_own, first = (times >= first) & (times < piece.cut), piece.cut
                yield log_probs[is_own], times[is_own], piece.cut

        return align_scores(text, self.spec.tokenizer, scores(), step)

    def pieces(self, blocks: Iterable[np.ndarray], sample_rate: int) -> Iterator[PieceFeatures]:
        """A short recording is one piece, and a long one is cut at its pauses."""
        rate, decoder = self.sample_rate, self.decoder
        limits = decoder.piece_seconds, decoder.whole_seconds, self.has_word_times
        for piece in cut_at_pauses(Resampler(sample_rate, rate).through(blocks), rate, *limits):
            yield piece._replace(samples=np.empty(0)), self.spec.features.compute(piece.samples)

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
        return np.asarray(self.spec.features.compute(np.concatenate(held)))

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
        by_speaker: dict[object, list[Job]] = {}
        pairs = zip(features, speakers or [None] * len(features), strict=True)
        for place, (frames, speaker) in enumerate(pairs):
            job = Job(frames, speaker or place, timed, place)
            by_speaker.setdefault(job.speaker, []).append(job)
        found = dict(self._runner_with(hotwords).decode(itertools.chain(*by_speaker.values())))
        return [found[place][0] for place in range(len(features))]

    def ctc_log_probs(self, features: ArrayLike) -> np.ndarray:
        """(frames, bins) features before normalisation to (frames', tokens)."""
        return self.runner().ctc_log_probs(np.asarray(features, np.float32))


def load(
    model: str | os.PathLike[str] | None = None,
    device: str | None = None,
    options: DecodeOptions | None = None,
    *,
    family: str | None = None,
    allow_commands: bool = False,
) -> Recognizer:
    """Open a model folder, a run's final model, a hub id, or a Kaldi, WeNet or PaddleSpeech model.

    Args:
        model: None takes the default model, which is downloaded on first use.
        device: `cpu`, `cuda` or `cuda:N`; None takes CUDA if there is one.
        options: how to decode; what they leave out is taken from the model.
        family: the `module:Class` of a family from outside the package, which the model may then
            import. `allow_commands` lets it import any.
    """
    return from_spec(open_to_decode(model, options, allow_commands, family), device, options)


def from_spec(spec: ModelSpec, device: str | None, options: DecodeOptions | None) -> Recognizer:
    if spec.is_exported:
        return Recognizer(spec, OnnxNetwork(spec, device), options)
    from harken.models.network import load_network  # PyTorch loads only for a PyTorch model

    return Recognizer(spec, load_network(spec, device), options)
