"""Computing the features of a corpus's utterances, as Kaldi's programs would."""

import dataclasses
import zlib
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple, Self

import numpy as np

from harken import features
from harken.audio.samples import to_mono
from harken.corpus.clips import Clip, ClipLoader, by_recording
from harken.corpus.journal import Journal, key_of
from harken.corpus.tally import Problem
from harken.corpus.utterance import Utterance
from harken.errors import ConfigError, DataError, UtteranceError
from harken.features import analysis, spectral
from harken.kaldi import read_conf

_KALDI_RATE = 16000  # Kaldi's default, for a configuration file that gives no rate
_FRAME_OPTIONS = ("frame_length", "frame_shift", "snip_edges")

# A unit of work: its number, its items, and their VTLN warp factors by id.
Unit = tuple[int, list[Utterance | Problem], Mapping[str, float]]


class Extracted(NamedTuple):
    utterance: Utterance
    features: np.ndarray
    duration: float
    is_kaldi_wav: bool


@dataclasses.dataclass(frozen=True)
class Extractor:
    """Computes one kind of features.

    Attributes:
        options: Kaldi's options. Without `sample_frequency`, the recording's own rate is used.
        channel: the channel to take from a recording, unless the corpus names one.
    """

    kind: str
    options: Mapping[str, Any]
    add_pitch: bool = False
    channel: int = 0

    @classmethod
    def configure(
        cls, kind: str | None, config: Path | None, options: Mapping[str, Any], add_pitch: bool
    ) -> Self:
        name = config.name.lower() if config else ""
        kind = kind or next((each for each in (*analysis.KINDS, "pitch") if each in name), "fbank")
        from_file = {"sample_frequency": _KALDI_RATE, **read_conf(config)} if config else {}
        options = from_file | dict(options)
        if not isinstance(channel := options.pop("channel", 0), int):
            raise ConfigError(f"channel is {channel!r}. Give a number, counted from 0.")
        if options.get("output_format") == "kaldi":
            del options["output_format"]
        extractor = cls(kind, options, add_pitch, max(channel, 0))
        if config:
            extractor.settings(f"{config}, read as options for {kind}")
        return extractor

    def at_rate(self, rate: int) -> Self:
        extractor = dataclasses.replace(self, options={"sample_frequency": rate, **self.options})
        extractor.settings(self.kind)
        return extractor

    def settings(self, where: str = "") -> Any:
        if self.kind == "pitch":
            return features.PitchOptions.parse(self.options, where)
        return analysis.analysis_for(self.kind, dict(self.options), where).options

    def describe(self) -> str:
        settings = self.settings()
        kind, size = self.kind, getattr(settings, "size", 2)  # raw pitch has two values
        if self.add_pitch:
            kind, size = f"{kind} and pitch", size + 3
        return f"{kind}: {size} values a frame, at {settings.sample_frequency:g} Hz"

    def extract_all(self, journal: Journal, unit: Unit) -> list[Extracted | Problem]:
        """The features of each item of the unit, or its problem, in the unit's order."""
        number, items, warps = unit

        def work() -> list[Any]:
            loader = ClipLoader()
            by_id = {id(item): self._outcome(loader, item, warps) for item in by_recording(items)}
            return [by_id[id(item)] for item in items]

        outcomes = journal.once(number, key_of(items, self, warps), work)
        # The journal returns both kinds as lists. A problem's starts with its id, a string.
        return [
            Extracted(item, *outcome)
            if isinstance(item, Utterance) and not isinstance(outcome[0], str)
            else Problem(*outcome)
            for item, outcome in zip(items, outcomes, strict=True)
        ]

    def _outcome(
        self, loader: ClipLoader, item: Utterance | Problem, warps: Mapping[str, float]
    ) -> tuple[np.ndarray, float, bool] | Problem:
        if isinstance(item, Problem):
            return item
        if item.channel is None and item.default_channel != "mix":
            item = dataclasses.replace(item, channel=self.channel)
        clip = loader.load(dataclasses.replace(item, text=""))
        if isinstance(clip, Problem):
            return clip
        try:
            values = self._extract(clip, item.id, warps.get(item.id))
        except UtteranceError as error:
            return Problem.of(error, item.id)
        return values, clip.duration, loader.is_kaldi_wav

    def _extract(self, clip: Clip, id: str, warp: float | None) -> np.ndarray:
        if clip.feature_size:
            detail = "the corpus has only its features. Add a wav.scp."
            raise UtteranceError("missing audio", detail)
        samples = to_mono(clip.samples)
        options = dict(self.options)
        if warp and self.kind in ("fbank", "mfcc"):
            options["vtln_warp"] = warp
        target_rate = options.get("sample_frequency", clip.rate)
        option = "allow_downsample" if clip.rate > target_rate else "allow_upsample"
        if clip.rate != target_rate and not options.get(option):
            raise UtteranceError(
                "wrong sample rate",
                f"it is at {clip.rate} Hz, and the features are for {target_rate:g} Hz. Set "
                f"{option}=true, or sample_frequency.",
            )
        try:
            if self.kind == "pitch":
                values = features.pitch(samples, clip.rate, **options)
            else:
                seed = zlib.crc32(id.encode(errors="replace"))
                values = spectral.compute(self.kind, samples, clip.rate, seed, options)
        except DataError as error:
            raise UtteranceError("damaged audio", str(error)) from None
        if self.add_pitch:
            framing = {key: options[key] for key in _FRAME_OPTIONS if key in options}
            pitch = features.process_pitch(features.pitch(samples, clip.rate, **framing))
            frames = min(len(values), len(pitch))  # they may differ by one or two, as in Kaldi
            values = np.hstack([values[:frames], pitch[:frames]])
        if not len(values):
            detail = f"its {clip.duration:.3f} s do not fill one frame. Check the recording."
            raise UtteranceError("too short", detail)
        return values
