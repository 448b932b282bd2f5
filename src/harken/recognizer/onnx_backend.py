"""The back end that runs an exported model in ONNX Runtime, without loading PyTorch."""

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
from harken.models.memory import explain_out_of_memory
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


def _padded(arrays: Sequence[np.ndarray]) -> tuple[np.ndarray, np.ndarray]:
    """Pad (time, size) arrays to (batch, time, size), and return their lengths too."""
    lengths = np.array([len(array) for array in arrays], np.int64)
    padded = np.zeros((len(arrays), lengths.max(), arrays[0].shape[1]), np.float32)
    for row, array in zip(padded, arrays, strict=True):
        row[: len(array)] = array
    return padded, lengths


class OnnxNetwork:
    """A `Backend`. Each file is opened when it is first needed."""

    device, precision = "cpu", "as exported"
    cores, batch_seconds, pads = 1, 120.0, True

    def __init__(self, spec: ModelSpec, device: str | None, precision: str = "auto") -> None:
        if precision != "auto":
            raise ConfigError("An export has its own precision. Leave --precision out.")
        if device not in (None, "auto", "cpu"):
            raise ConfigError("An exported model runs on the CPU. Leave --device out.")
        self._runtime = import_extra("onnxruntime", "onnx", "An exported model")
        self.spec, self._folder = spec, spec.folder or Path()
        self._sessions: dict[str, Any] = {}
        bins = self.session(ENCODER).get_inputs()[0].shape[-1]
        token_outputs = [self.session(name) for name in (DECODER, HEAD) if self.has(name)][:1]
        sizes = {each.get_outputs()[0].shape[-1] for each in token_outputs}
        has_other_tokens = spec.description.learns_tokens and sizes - {len(spec.tokenizer)}
        if bins != spec.features.size or has_other_tokens:
            raise DataError(f"{self._folder}: its files do not fit each other. Export it again.")

    def use_cores(self, count: int) -> None:
        """Do nothing, since ONNX Runtime manages its own threads."""

    def has(self, name: str) -> bool:
        return name in self.spec.description.parts

    def _has_encoder(self, name: str) -> bool:
        """Not every family's settings say how many files its encoder takes."""
        return self.has(name) or (self._folder / f"{name}.onnx").is_file()

    def session(self, name: str) -> Any:
        if name not in self._sessions:
            settings, path = self._runtime.SessionOptions(), self._folder / f"{name}.onnx"
            settings.log_severity_level = 4
            threads = os.environ.get("OMP_NUM_THREADS", "")
            settings.intra_op_num_threads = int(threads) if threads.isdecimal() else usable_cores()
            # Sessions run in turn, so one's spinning threads would take cores from the next.
            settings.add_session_config_entry("session.intra_op.allow_spinning", "0")
            try:
                # Loaded from bytes, a model cannot name other files to be read.
                with explain_out_of_memory("load the model"):
                    data, providers = path.read_bytes(), ["CPUExecutionProvider"]
                    self._sessions[name] = self._runtime.InferenceSession(data, settings, providers)
                if b"DynamicQuantize" in data:  # no batching: the items would share one scale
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
            frames, lengths = _padded([output[0] for output, _ in alone])
        else:
            frames, lengths = self.run(ENCODER, *_padded(features), *limits)
        for name in itertools.takewhile(self._has_encoder, map(later_encoder, itertools.count(2))):
            (frames,) = self.run(name, frames, lengths)
        return OnnxEncoded(self, frames, lengths)

    def step(
        self, features: np.ndarray, mask: np.ndarray, offset: int, state: Sequence[Any]
    ) -> tuple[np.ndarray, list[Any]]:
        frames, *state = self.run(STEP, features[None], mask[None], offset, *state)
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
        return CachedScorer(self.cached_decoder(name), self.network.spec.tokenizer.end_id)

    def cached_decoder(self, name: str = DECODER) -> CachedDecoder:
        kind = OnnxDecoder if self.network.spec.format == EXPORT_FORMAT else DecoderWithoutCache
        return kind(self.network.run, name, self.frames, self.lengths)

    def joiner(self) -> "_Joiner | None":
        return _Joiner(self.network, self.frames) if self.network.has(JOINER) else None


class _Joiner:
    """A `JointNetwork`. Its state is the predictor's output, then the predictor's own state."""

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
        self,
        state: Any,
        utterances: np.ndarray,
        times: np.ndarray,
        at_limit: np.ndarray,
        count: int,
    ) -> Candidates:
        from harken.search.pruning import best_tokens  # loads Numba

        log_probs = self.log_probs(state, utterances, times)
        log_probs[at_limit, BLANK_ID + 1 :] = -np.inf
        return best_tokens(log_probs, count)

    def advance(self, state: Any, rows: np.ndarray, tokens: np.ndarray) -> list[np.ndarray]:
        state, emitted = [tensor[rows] for tensor in state], tokens != BLANK_ID
        if emitted.any():
            inputs = [tensor[emitted] for tensor in state[1:]]
            outputs = self._network.run(PREDICTOR, tokens[emitted], *inputs)
            for tensor, output in zip(state, outputs, strict=True):
                tensor[emitted] = output
        return list(state)
