"""What Whisper is told before the text, and its own ids of our tokens."""

import json
from collections.abc import Sequence
from typing import TYPE_CHECKING, cast

import numpy as np

from harken import files
from harken.errors import ConfigError, DataError
from harken.foreign.hub import read_json
from harken.models import hub
from harken.models.description import ModelSpec
from harken.search import DecodeOptions

if TYPE_CHECKING:
    from harken.models.whisper.description import WhisperDescription

OWN_TOKENS = 2  # the blank and the unknown token come before the hub's own
FREED_FILE = "freed_tokens.json"
_TURBO = {"encoder_layers": 32, "decoder_layers": 4}
_LONGEST_TOKEN = 64  # characters


class Request:
    """The options of one way to decode, checked against the model.

    Attributes:
        hub_ids: (our tokens,) the hub's id of each. The blank and the unknown one have the end's.
        banned: our ids of what it never gives; and in `banned_first`, not as the first token.
        most_earlier: the tokens that it takes as the text before a piece.
    """

    def __init__(
        self, spec: ModelSpec, options: DecodeOptions, hotwords: Sequence[str] = ()
    ) -> None:
        self.config = config = cast("WhisperDescription", spec.description)
        self.tokenizer, self._spec, self.has_hotwords = spec.tokenizer, spec, bool(hotwords)
        end = self.tokenizer.end_id - OWN_TOKENS
        self.hub_ids = np.array([*[end] * OWN_TOKENS, *range(end + 1), *config.added])
        self.banned = self._ours(config.suppressed)
        self.banned_first = self._ours(config.suppressed + config.suppressed_first)
        self.no_speech = self._special("nospeech") or self._special("nocaptions")
        self._earlier = self._special("startofprev")
        self._after_language = self._task_tokens(options.task)
        self.most_earlier = config.prompt_tokens
        self._prompt = self._prompt_tokens(options, hotwords)

    def _ours(self, suppressed: Sequence[int]) -> np.ndarray:
        ids = np.setdiff1d(
            np.flatnonzero(np.isin(self.hub_ids, suppressed)), read_freed(self._spec)
        )
        return np.union1d(ids, range(OWN_TOKENS))

    def in_our_order(self, logits: np.ndarray) -> np.ndarray:
        """(rows, the hub's ids) to (rows, our tokens). Most are one run, which is quick to copy."""
        own, added = self.hub_ids[:OWN_TOKENS], list(self.config.added)
        return np.hstack([logits[:, own], logits[:, : own[0] + 1], logits[:, added]])

    def before_text(self, language: str | None, earlier: Sequence[int] = ()) -> list[int]:
        """The hub's ids. The text that was said `earlier` gets what room the prompt leaves."""
        room = self.most_earlier - len(self._prompt)
        text = self.hub_ids[[*self._prompt, *earlier[max(0, len(earlier) - room) :]]].tolist()
        context = [self._earlier, *text] if text and self._earlier else []
        named = [self.config.languages[language]] if language in self.config.languages else []
        return [*context, self.config.prompt[0], *named, *self._after_language]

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
        """Hotwords are named in it too, unless they would take over half of its room."""
        if not self._earlier:
            if options.prompt or options.previous_text:
                raise ConfigError("This Whisper model has no token for a prompt. Leave it out.")
            return []
        text = " ".join((options.prompt or "").split())
        tokens = self.tokenizer.encode(text[: _LONGEST_TOKEN * (self.most_earlier + 1)])
        if len(tokens) > self.most_earlier:
            fitting = self.tokenizer.decode(tokens[: self.most_earlier])
            raise ConfigError(
                f"The prompt is over the limit of {self.most_earlier} tokens. Shorten it to its "
                f"first {len(fitting):,} characters, or give long lists of names as --hotwords."
            )
        room = (self.most_earlier - len(tokens)) // 2
        named = self.tokenizer.encode(f"{', '.join(hotwords[: room + 1])}.") if hotwords else []
        return named * (len(named) <= room) + tokens


def read_freed(spec: ModelSpec) -> list[int]:
    """Our ids of the suppressed tokens that fine-tuning has taught it."""
    if FREED_FILE not in spec.files:
        return []
    try:
        return [int(each) for each in json.loads(files.read_text(spec.files[FREED_FILE]))]
    except (ValueError, TypeError):
        raise DataError(f"{spec.files[FREED_FILE]} is damaged. Copy it again.") from None
