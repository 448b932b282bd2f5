"""Whisper's decoder prefix, its suppressed tokens, and the map from our token ids to the hub's."""

import json
from collections.abc import Sequence
from typing import cast

import numpy as np

from harken import files
from harken.errors import ConfigError, DataError
from harken.foreign.hub import read_json
from harken.models import hub
from harken.models.description import ModelSpec
from harken.models.whisper.config import WhisperConfig
from harken.search import DecodeOptions

ID_OFFSET = 2  # our ids start with the blank and the unknown token, and then have the hub's
UNSUPPRESSED_FILE = "freed_tokens.json"
_TURBO = {"encoder_layers": 32, "decoder_layers": 4}
_MAX_TOKEN_CHARACTERS = 64


class Request:
    """The options of one way to decode, checked against the model.

    Attributes:
        hub_ids: the hub's id for each of ours. The blank and the unknown token map to the end.
        banned: our ids of the tokens that are never emitted; `banned_first` is for the first step.
        max_context_tokens: the most tokens of prompt and previous text that can precede a piece.
    """

    def __init__(
        self, spec: ModelSpec, options: DecodeOptions, hotwords: Sequence[str] = ()
    ) -> None:
        self.config = config = cast(WhisperConfig, spec.description)
        self.tokenizer, self._spec, self.has_hotwords = spec.tokenizer, spec, bool(hotwords)
        end = self.tokenizer.end_id - ID_OFFSET
        self.hub_ids = np.array([*[end] * ID_OFFSET, *range(end + 1), *config.added])
        self.banned = self._banned_ids(config.suppressed)
        self.banned_first = self._banned_ids(config.suppressed + config.suppressed_first)
        self.no_speech = self._special("nospeech") or self._special("nocaptions")
        self._start_of_previous = self._special("startofprev")
        self._after_language = self._task_tokens(options.task)
        self.max_context_tokens = config.max_prompt_tokens
        self._prompt = self._prompt_tokens(options, hotwords)

    def _banned_ids(self, suppressed: Sequence[int]) -> np.ndarray:
        ids = np.flatnonzero(np.isin(self.hub_ids, suppressed))
        return np.union1d(np.setdiff1d(ids, read_unsuppressed(self._spec)), range(ID_OFFSET))

    def to_our_ids(self, logits: np.ndarray) -> np.ndarray:
        """Reorder (rows, hub ids) logits by our ids. Most form one slice, which copies quickly."""
        ends, added = self.hub_ids[:ID_OFFSET], list(self.config.added)
        return np.hstack([logits[:, ends], logits[:, : ends[0] + 1], logits[:, added]])

    def prefix(self, language: str | None, previous: Sequence[int] = ()) -> list[int]:
        """Return the hub ids before the text. `previous` gets the room that the prompt leaves."""
        room = self.max_context_tokens - len(self._prompt)
        text = self.hub_ids[[*self._prompt, *previous[max(0, len(previous) - room) :]]].tolist()
        context = [self._start_of_previous, *text] if text and self._start_of_previous else []
        tag = [self.config.languages[language]] if language in self.config.languages else []
        return [*context, self.config.prompt[0], *tag, *self._after_language]

    def _special(self, name: str) -> int | None:
        return self.tokenizer.hub_id(f"<|{name}|>")

    def _task_tokens(self, task: str | None) -> list[int]:
        tokens, transcribe = list(self.config.prompt[1:]), self._special("transcribe")
        if task != "translate":
            return tokens
        sizes = read_json(self._spec.file(hub.CONFIG))
        is_turbo = _TURBO.items() <= sizes.items() and self._spec.decode.task != task
        if is_turbo or transcribe not in tokens or not (translate := self._special(task)):
            kind = "Whisper's turbo model" if is_turbo else "This Whisper model"
            raise ConfigError(
                f"{kind} has not learnt to translate, so its only task is transcribe. "
                "openai/whisper-small and openai/whisper-large-v3 translate."
            )
        return [translate if each == transcribe else each for each in tokens]

    def _prompt_tokens(self, options: DecodeOptions, hotwords: Sequence[str]) -> list[int]:
        """Encode the prompt. Hotwords go before it, unless they would fill half the room left."""
        if not self._start_of_previous:
            if options.prompt or options.previous_text:
                raise ConfigError("This Whisper model has no token for a prompt. Leave it out.")
            return []
        text = " ".join((options.prompt or "").split())
        limit = self.max_context_tokens
        tokens = self.tokenizer.encode(text[: _MAX_TOKEN_CHARACTERS * (limit + 1)])
        if len(tokens) > limit:
            fitting = self.tokenizer.decode(tokens[:limit])
            raise ConfigError(
                f"The prompt is over the limit of {limit} tokens. Shorten it to its first "
                f"{len(fitting):,} characters, or give long lists of names as --hotwords."
            )
        room = (limit - len(tokens)) // 2
        listed = self.tokenizer.encode(f"{', '.join(hotwords[: room + 1])}.") if hotwords else []
        return listed + tokens if len(listed) <= room else tokens


def read_unsuppressed(spec: ModelSpec) -> list[int]:
    """Return our ids of the suppressed tokens that fine-tuning has taught the model."""
    if UNSUPPRESSED_FILE not in spec.files:
        return []
    try:
        return [int(each) for each in json.loads(files.read_text(spec.files[UNSUPPRESSED_FILE]))]
    except (ValueError, TypeError):
        raise DataError(f"{spec.files[UNSUPPRESSED_FILE]} is damaged. Copy it again.") from None
