"""The `Recognizer`, which turns audio into transcripts, and `load`, which makes one."""

import copy
import functools
import itertools
import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any, Literal

import numpy as np
from numpy.typing import ArrayLike

from harken.audio.blocks import Resampler
from harken.errors import ConfigError, UtteranceError
from harken.models.description import ModelSpec
from harken.models.opening import open_to_decode
from harken.recognizer.aligning import Alignment, align_scores
from harken.recognizer.audio_input import Audio, AudioInput
from harken.recognizer.backend import Backend
from harken.recognizer.batches import Job, PieceFeatures, jobs_of
from harken.recognizer.decoder import Decoder
from harken.recognizer.forcing import align_through_lexicon
from harken.recognizer.onnx_backend import OnnxNetwork
from harken.recognizer.runner import BatchRunner, Recording
from harken.recognizer.stitching import stitch
from harken.recognizer.stream import Stream
from harken.recognizer.transcript import Transcript, joined
from harken.recognizer.word_matching import align_words
from harken.search import DecodeOptions
from harken.segment.echo import Levels, speaker_channels
from harken.segment.pauses import cut_at_pauses
from harken.segment.pieces import speech_pieces
from harken.segment.timeline import Span
from harken.text.phrases import Hotwords

if TYPE_CHECKING:
    from harken.segment.speaker_model import SpeakerModel

_MAX_SECONDS = 300  # attention over a whole utterance costs the square of its length

Speakers = Literal["channels", "auto"] | int
MakeRunner = Callable[[ModelSpec, Backend, Sequence[Decoder]], BatchRunner]


class Recognizer:
    """A model with its decoding options, ready to transcribe and align. `harken.load` makes one."""

    def __init__(
        self,
        spec: ModelSpec,
        backend: Backend,
        options: DecodeOptions | None = None,
        speaker_model: str | os.PathLike[str] | None = None,
    ) -> None:
        self.spec = spec
        self.backend, self._speaker_model = backend, speaker_model
        self.decoder = Decoder(spec, options, backend.device)
        self._make_runner: MakeRunner = BatchRunner

    @property
    def options(self) -> DecodeOptions:
        return self.decoder.options

    @property
    def sample_rate(self) -> int:
        """The model's sample rate. Audio at any other is resampled."""
        return self.spec.sample_rate

    @property
    def device(self) -> str:
        return str(self.backend.device)

    @property
    def has_word_times(self) -> bool:
        return self.spec.description.has_word_times

    @functools.cached_property
    def speaker_model(self) -> "SpeakerModel":
        """The speaker embedding model, which is loaded, and perhaps downloaded, on first use."""
        from harken.segment.speaker_model import SpeakerModel  # loads PyTorch

        return SpeakerModel(self._speaker_model)

    def changed(self, **options: Any) -> "Recognizer":
        """Return a copy with other options, except the precision, the search or any file."""
        recognizer = copy.copy(self)
        recognizer.decoder = self.decoder.changed(options)
        return recognizer

    def runner(self, decoders: Sequence[Decoder] = ()) -> BatchRunner:
        """Make a runner for many recordings, with these decoders or else its own."""
        return self._make_runner(self.spec, self.backend, decoders or [self.decoder])

    def run_by(self, make_runner: MakeRunner) -> "Recognizer":
        """Return a copy that uses another kind of runner, such as the server's."""
        recognizer = copy.copy(self)
        recognizer._make_runner = make_runner
        return recognizer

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
        speakers: Speakers | None = None,
    ) -> Transcript:
        """Transcribe a path, a file's bytes, an open file, or an array at `sample_rate`.

        The audio may be of any length. An array holds floats in [-1, 1] or 16-bit integers.

        Args:
            channel: the file's channel, counted from 0. None mixes all channels.
            track: a video's audio track, counted from 0. None takes the one that plays.
            hotwords: extra hotwords for this call: phrases, phrases with weights, or a file.
            speakers: gives the transcript its `turns`. `channels` is for a file with one speaker
                on each channel; `auto`, or the number of speakers, tells them apart by voice.
        """
        source = AudioInput(audio, sample_rate, channel, track)
        if speakers is None:
            return self._transcribe(source, hotwords)
        with source.rereadable() as source:
            results = [self._transcribe(each, hotwords) for each in self._inputs(source, speakers)]
            return self.with_speakers(results, source, speakers)

    def _transcribe(self, audio: AudioInput, hotwords: Hotwords | None) -> Transcript:
        with audio.opened() as (samples, rate):
            return joined(self.transcribe_blocks(samples, rate, hotwords=hotwords))

    def _inputs(self, audio: AudioInput, speakers: Speakers) -> list[AudioInput]:
        """Return the inputs to transcribe. A wrong argument raises here, before that work."""
        if speakers == "channels":
            if audio.channel is not None or not audio.is_file:
                raise ConfigError("speakers='channels' takes a file, and all of its channels.")
            with audio.recording() as recording:
                return [replace(audio, channel=number) for number in speaker_channels(recording)]
        if speakers != "auto" and not (type(speakers) is int and speakers > 0):
            raise ConfigError(f"speakers is {speakers!r}. Give channels, auto, or their number.")
        _ = self.speaker_model
        return [audio]

    def with_speakers(
        self, transcripts: Sequence[Transcript], audio: AudioInput, speakers: Speakers
    ) -> Transcript:
        """Add speakers to the audio's transcript, or its channels'. It reads the audio again."""
        from harken.recognizer import dialogue  # loads SciPy

        if speakers == "channels":
            with audio.recording() as recording:
                return dialogue.by_channels(transcripts, Levels(recording.blocks, recording.rate))

        def embed(windows: list[Span]) -> np.ndarray:
            with audio.opened() as (blocks, rate):
                return self.speaker_model.embed(blocks, rate, windows)

        return dialogue.by_voices(transcripts[0], embed, None if speakers == "auto" else speakers)

    def transcribe_blocks(
        self, blocks: Iterable[np.ndarray], sample_rate: int, *, hotwords: Hotwords | None = None
    ) -> Iterator[Transcript]:
        """Yield each piece's transcript when ready, given (samples,) float32 blocks of audio."""
        runner = self._runner_with(hotwords)
        jobs = jobs_of(self.pieces(blocks, sample_rate), "one speaker", timed=True)
        return stitch((piece, transcript) for piece, (transcript,) in runner.decode(jobs))

    def stream(self, sample_rate: int, endpointing: bool = False) -> Stream:
        """Start a `Stream` for audio that arrives a little at a time.

        With `endpointing`, it returns each utterance as a final transcript as soon as that ends.
        """
        return Stream(self.decoder, self.backend, self.runner(), sample_rate, endpointing)

    def align(self, audio: Audio, text: str, sample_rate: int | None = None) -> Alignment:
        """Find the times of the words and tokens of `text`. `audio` is as for `transcribe`."""
        self.spec.description.check_aligns()
        with AudioInput(audio, sample_rate).opened() as (samples, rate):
            return self.align_pieces(functools.partial(self.pieces, samples, rate), text)

    def align_pieces(
        self, pieces: Callable[[bool], Iterable[PieceFeatures]], text: str
    ) -> Alignment:
        """Align `text` to `pieces(trim)`. A CTC head can search all the audio, untrimmed."""
        if self.decoder.graph and not self.spec.description.has_ctc:
            return align_through_lexicon(text, list(pieces(True)), self.decoder, self.runner)
        if not self.spec.description.has_ctc:
            (result,) = self.runner().transcribe([Recording(None, pieces(True))], timed=True)
            if result.error:
                raise result.error
            recognized = result.transcripts[0].words or ()
            return align_words(text, recognized, result.seconds, self.spec.tokenizer)
        step = self.decoder.frame_seconds

        def scores() -> Iterator[tuple[np.ndarray, np.ndarray, float]]:
            previous_cut = 0.0
            for piece, features in pieces(False):
                log_probs = self.ctc_log_probs(features)
                times = piece.start + step * np.arange(len(log_probs))
                is_kept = (times >= previous_cut) & (times < piece.cut)
                previous_cut = piece.cut
                yield log_probs[is_kept], times[is_kept], piece.cut

        language = self.decoder.spoken_form_language()
        return align_scores(text, self.spec.tokenizer, scores(), step, language)

    def pieces(
        self, blocks: Iterable[np.ndarray], sample_rate: int, trim: bool = True
    ) -> Iterator[PieceFeatures]:
        """Cut audio into pieces with features. With `trim` and `vad`, only speech is kept."""
        rate, limits = self.sample_rate, self.decoder.piece_limits
        blocks = Resampler(sample_rate, rate).through(blocks)
        if trim and self.options.vad:
            pieces = speech_pieces(blocks, rate, limits)
        else:
            pieces = cut_at_pauses(blocks, rate, *limits[:3])
        for piece in pieces:
            yield piece._replace(samples=np.empty(0)), self.spec.features.compute(piece.samples)

    def features(self, audio: Audio, sample_rate: int | None = None) -> np.ndarray:
        """Compute the model's (frames, bins) features of up to five minutes of audio."""
        with AudioInput(audio, sample_rate).opened() as (blocks, rate):
            resampled, room = [], _MAX_SECONDS * self.sample_rate
            for block in Resampler(rate, self.sample_rate).through(blocks):
                resampled.append(block)
                if (room := room - len(block)) < 0:
                    detail = f"it lasts over {_MAX_SECONDS} s, which is the limit."
                    raise UtteranceError("too long", f"{detail} Cut it at pauses.")
        return np.asarray(self.spec.features.compute(np.concatenate(resampled)))

    def transcribe_features(
        self,
        features: Sequence[np.ndarray],
        speakers: Sequence[str | None] | None = None,
        *,
        hotwords: Hotwords | None = None,
        timed: bool = False,
    ) -> list[Transcript]:
        """Transcribe (frames, bins) arrays in batches. One with too few frames gives no words.

        A model that adapts to speakers takes each speaker's utterances together. Word times
        cost a little, and are guaranteed only with `timed`.
        """
        by_speaker: dict[object, list[Job]] = {}
        pairs = zip(features, speakers or [None] * len(features), strict=True)
        for index, (frames, speaker) in enumerate(pairs):
            job = Job(frames, speaker or index, timed, index)
            by_speaker.setdefault(job.speaker, []).append(job)
        results = dict(self._runner_with(hotwords).decode(itertools.chain(*by_speaker.values())))
        return [results[index][0] for index in range(len(features))]

    def ctc_log_probs(self, features: ArrayLike) -> np.ndarray:
        """Return (encoder frames, tokens) CTC log-probabilities for the output of `features`."""
        return self.runner().ctc_log_probs(np.asarray(features, np.float32))


def load(
    model: str | os.PathLike[str] | None = None,
    device: str | None = None,
    options: DecodeOptions | None = None,
    *,
    precision: str | None = None,
    family: str | None = None,
    allow_commands: bool = False,
    speaker_model: str | os.PathLike[str] | None = None,
) -> Recognizer:
    """Load a model folder, a run's final model, a hub id, or a Kaldi, WeNet or PaddleSpeech model.

    Args:
        model: None takes the default model, which is downloaded on first use.
        device: `cpu`, `cuda` or `cuda:N`. None takes CUDA if it is available.
        options: how to decode. Options that are left unset come from the model.
        precision: `auto`, `float32`, `bfloat16` or `int8`; a shorthand for that option.
        family: the `module:Class` of a family from outside the package, which the model may then
            import. `allow_commands` lets it import any.
        speaker_model: the folder of the model that tells voices apart. None downloads it.
    """
    if precision:
        explicit = options.model_dump(exclude_unset=True) if options else {}
        options = DecodeOptions.parse(explicit | {"precision": precision}, "harken.load")
    spec = open_to_decode(model, options, allow_commands, family)
    return from_spec(spec, device, options, speaker_model)


def from_spec(
    spec: ModelSpec,
    device: str | None,
    options: DecodeOptions | None,
    speaker_model: str | os.PathLike[str] | None = None,
) -> Recognizer:
    precision = (options.over(spec.decode) if options else spec.decode).precision
    if spec.is_exported:
        return Recognizer(spec, OnnxNetwork(spec, device, precision), options, speaker_model)
    from harken.models.inference.loading import load_to_decode  # loads PyTorch

    return Recognizer(spec, load_to_decode(spec, device, precision), options, speaker_model)
