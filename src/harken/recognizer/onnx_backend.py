"""An exported model's network in ONNX Runtime, as the searches see it. PyTorch is not loaded."""

import functools
import itertools
import os
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from harken.cores import usable_cores
from harken.errors import ConfigError, DataError, HarkenError, import_extra
from harken.models.description import ModelSpec
from harken.models.folder import EXPORT_FORMAT
from harken.models.frame_scores import FrameScores
from harken.models.memory import naming_shortage
from harken.models.part_names import (
    DECODER,
    ENCODER,
    HEAD,
    JOINER,
    NO_LIMIT,
    PREDICTOR,
    REVERSE_DECODER,
    STEP,
    later_encoder,
)
from harken.recognizer.onnx_decoders import DecoderWithoutCache, OnnxDecoder
from harken.search import DecodeOptions
from harken.search.alignment import TokenAlignment
from harken.search.cache import CachedDecoder, CachedScorer
from harken.search.interfaces import BLANK_ID, Candidates, Scorer


def _best(scores: np.ndarray, count: int) -> Candidates:
    from harken.search.pruning import best_tokens  # loads Numba

    return best_tokens(scores, count)


def _padded(arrays: Sequence[np.ndarray]) -> tuple[np.ndarray, np.ndarray]:
    """(time, size) arrays as (batch, time, size), and their lengths."""
    lengths = np.array([len(each) for each in arrays], np.int64)
    padded = np.zeros((len(arrays), lengths.max(), arrays[0].shape[1]), np.float32)
    for row, each in zip(padded, arrays, strict=True):
        row[: len(each)] = each
    return padded, lengths


class OnnxNetwork:
    """A `Backend`. Each file is opened when it is first needed."""

    device, cores, batch_seconds, pads = "cpu", 1, 120.0, True
    precision = "as exported"

    def __init__(self, spec: ModelSpec, device: str | None, precision: str = "auto") -> None:
        if precision != "auto":
            raise ConfigError("An export has its own precision. Leave --precision out.")
        if device not in (None, "auto", "cpu"):
            raise ConfigError("An exported model runs on the CPU. Leave --device out.")
        self._library = import_extra("onnxruntime", "onnx", "An exported model")
        self.spec, self._folder, self._sessions = spec, spec.folder or Path(), dict[str, Any]()
        self.end_id = spec.tokenizer.end_id
        bins = self.session(ENCODER).get_inputs()[0].shape[-1]
        by_token = [self.session(name) for name in (DECODER, HEAD) if self.has(name)][:1]
        sizes = {each.get_outputs()[0].shape[-1] for each in by_token}
        has_other_tokens = spec.description.learns_tokens and sizes - {len(spec.tokenizer)}
        if bins != spec.features.size or has_other_tokens:
            raise DataError(f"{self._folder}: its files do not fit each other. Export it again.")

    def use_cores(self, count: int) -> None:
        """ONNX Runtime shares them out by itself."""

    def has(self, name: str) -> bool:
        return name in self.spec.description.parts

    def _has_encoder(self, name: str) -> bool:
        """Not every family's settings say how many files its encoder takes."""
        return self.has(name) or (self._folder / f"{name}.onnx").is_file()

    def session(self, name: str) -> Any:
        if name not in self._sessions:
            settings, path = self._library.SessionOptions(), self._folder / f"{name}.onnx"
            settings.log_severity_level = 4
            threads = os.environ.get("OMP_NUM_THREADS", "")
            settings.intra_op_num_threads = int(threads) if threads.isdecimal() else usable_cores()
            # The files take turns, so one's waiting threads would take the cores from the next.
            settings.add_session_config_entry("session.intra_op.allow_spinning", "0")
            try:
                # From bytes, so that the file cannot name others to read.
                with naming_shortage("load the model"):
                    self._sessions[name] = self._library.InferenceSession(
                        data := path.read_bytes(), settings, ["CPUExecutionProvider"]
                    )
                if b"DynamicQuantize" in data:  # a whole batch would share one scale
                    self.batch_seconds = 0
            except HarkenError:
                raise
            except Exception:  # its errors share no narrower class
                raise DataError(f"{path} is missing or damaged. Export the model again.") from None
        return self._sessions[name]

    def run(self, name: str, *inputs: Any) -> list[np.ndarray]:
        session = self.session(name)
        names = [each.name for each in session.get_inputs()]
        return list(session.run(None, dict(zip(names, map(np.asarray, inputs), strict=True))))

    def adapt(self, features: Iterable[np.ndarray]) -> Iterator[np.ndarray]:
        return iter(features)

    def encode(self, features: Sequence[np.ndarray], options: DecodeOptions) -> "OnnxEncoded":
        sizes = options.chunk, options.left_chunks
        limits = [NO_LIMIT if each is None else min(each, NO_LIMIT) for each in sizes]
        if self.session(ENCODER).get_inputs()[0].shape[0] == 1:  # it cannot take padding
            alone = [self.run(ENCODER, each[None], [len(each)], *limits) for each in features]
            frames, lengths = _padded([own[0] for own, _ in alone])
        else:
            frames, lengths = self.run(ENCODER, *_padded(features), *limits)
        for name in itertools.takewhile(self._has_encoder, map(later_encoder, itertools.count(2))):
            (frames,) = self.run(name, frames, lengths)
        return OnnxEncoded(self, frames, lengths)

    def step(
        self, features: np.ndarray, real: np.ndarray, offset: int, state: Sequence[Any]
    ) -> tuple[np.ndarray, list[Any]]:
        frames, *state = self.run(STEP, features[None], real[None], offset, *state)
        return frames[0], list(state)

    @property
    def context(self) -> tuple[int, int]:
        return self.spec.description.window_context()

    def encoded(self, frames: np.ndarray) -> "OnnxEncoded":
        return OnnxEncoded(self, frames[None], np.array([len(frames)]))


@dataclass
class OnnxEncoded:
    """A `harken.search.interfaces.Encoded`."""

    network: OnnxNetwork
    frames: np.ndarray  # (batch, time, width)
    lengths: np.ndarray

    @functools.cached_property
    def _scores(self) -> FrameScores:
        return FrameScores(self.network.run(HEAD, self.frames)[0], self.lengths)

    @property
    def has_ctc(self) -> bool:
        return self.network.has(HEAD)

    def ctc_log_probs(self) -> np.ndarray:
        return self._scores.scores

    def ctc_candidates(self, count: int) -> Candidates:
        return self._scores.ctc_candidates(count)

    def align(self, item: int, tokens: Sequence[int]) -> TokenAlignment | None:
        return self._scores.align(item, tokens) if self.has_ctc else None

    def scorer(self, reverse: bool = False) -> Scorer | None:
        name = REVERSE_DECODER if reverse else DECODER
        if not self.network.has(name):
            return None
        return CachedScorer(self.cached_decoder(name), self.network.end_id)

    def cached_decoder(self, name: str = DECODER) -> CachedDecoder:
        kind = OnnxDecoder if self.network.spec.format == EXPORT_FORMAT else DecoderWithoutCache
        return kind(self.network, name, self.frames, self.lengths)

    def joiner(self) -> "_Joiner | None":
        return _Joiner(self.network, self.frames) if self.network.has(JOINER) else None


class _Joiner:
    """A state is the predictor's output and state."""

    def __init__(self, network: OnnxNetwork, frames: np.ndarray) -> None:
        self._network, self._frames = network, frames

    def init(self, rows: int) -> list[np.ndarray]:
        inputs = self._network.session(PREDICTOR).get_inputs()
        zeros = (
            np.zeros((rows, *each.shape[1:]), "i8" if "int" in each.type else "f4")
            for each in inputs
        )
        return self._network.run(PREDICTOR, *zeros)

    def log_probs(self, state: Any, utterances: np.ndarray, times: np.ndarray) -> np.ndarray:
        return self._network.run(JOINER, self._frames[utterances, times], state[0])[0]

    def step(
        self, state: Any, utterances: np.ndarray, times: np.ndarray, is_full: np.ndarray, count: int
    ) -> Candidates:
        log_probs = self.log_probs(state, utterances, times)
        log_probs[is_full, BLANK_ID + 1 :] = -np.inf
        return _best(log_probs, count)

    def advance(self, state: Any, rows: np.ndarray, tokens: np.ndarray) -> list[np.ndarray]:
        state, spoken = [each[rows] for each in state], tokens != BLANK_ID
        if spoken.any():
            news = self._network.run(
                PREDICTOR, tokens[spoken], *(each[spoken] for each in state[1:])
            )
            for whole, part in zip(state, news, strict=True):
                whole[spoken] = part
        return list(state)
