import json
from collections.abc import Mapping, Sequence
from typing import Any, ClassVar

from harken import files
from harken.errors import DataError, UtteranceError
from harken.foreign.model import ForeignModel
from harken.models import hub, part_names
from harken.models.description import ModelSpec, TrainingInputs
from harken.models.whisper import hub_folder
from harken.models.whisper.config import WhisperConfig
from harken.models.whisper.front_end import WhisperFeatures
from harken.models.whisper.request import UNSUPPRESSED_FILE, Request, read_unsuppressed
from harken.models.whisper.search import whisper_search
from harken.search import DecodeOptions
from harken.search.interfaces import Search
from harken.text import Tokenizer
from harken.text.languages import CODES


class WhisperDescription(WhisperConfig):
    network: ClassVar[str] = "harken.models.whisper.network:WhisperNetwork"
    searches: ClassVar[Mapping[str, Search]] = {"attention": whisper_search}
    files: ClassVar[tuple[str, ...]] = (hub.CONFIG, UNSUPPRESSED_FILE)
    learns_tokens: ClassVar[bool] = False
    has_history: ClassVar[bool] = True
    features: ClassVar[Any] = WhisperFeatures
    hub_types: ClassVar[tuple[str, ...]] = ("whisper",)
    published: ClassVar[Mapping[str, Sequence[str]]] = {
        "openai/whisper-small": [code for code in CODES if code != "yue"],
        "openai/whisper-large-v3-turbo": CODES,
    }
    finetuning: ClassVar[Mapping[str, Any]] = {
        "features.fill_window": False,
        "data.max_seconds": 30,
        "train.learning_rate": 1e-4,
    }

    @property
    def language_codes(self) -> Sequence[str]:
        return list(self.languages) or ["en"]

    def output_frames(self, frames: Any) -> Any:
        return (frames + 1) // 2

    def frames_needed(self, labels: Sequence[int]) -> int:
        if len(labels) >= self.most_tokens:
            detail = f"it has {len(labels)} tokens, and Whisper takes {self.most_tokens - 1}."
            raise UtteranceError("transcript too long", f"{detail} Cut it into segments.")
        return 1

    @property
    def parts(self) -> tuple[str, ...]:
        return part_names.ENCODER, part_names.DECODER

    def gap_seconds(self, options: DecodeOptions) -> float | None:
        """Allow longer gaps in a translation, whose words are timed less exactly."""
        return 3 if options.task == "translate" else 1.5

    def request(self, spec: ModelSpec, options: DecodeOptions, hotwords: Sequence[str]) -> Request:
        return Request(spec, options, hotwords)

    def make_files(self, sources: TrainingInputs, tokenizer: Tokenizer) -> None:
        """Also record the suppressed tokens that the training texts use, to allow them later."""
        super().make_files(sources, tokenizer)
        assert sources.start
        banned = Request(sources.start, DecodeOptions()).banned_first.tolist()
        used = {token for text in sources.texts() for token in tokenizer.encode(text)}
        if allowed := used.intersection(banned).union(read_unsuppressed(sources.start)):
            files.write_text(sources.folder / UNSUPPRESSED_FILE, json.dumps(sorted(allowed)))

    @classmethod
    def check_hub_config(cls, config: Mapping[str, Any], name: object) -> None:
        if "Classification" in str(config.get("architectures")):
            raise DataError(f"{name} classifies sounds. Take a model that recognises speech.")
        if config.get("quantization_config"):
            raise DataError(f"{name} is quantised. Take the model that it was made from.")

    @classmethod
    def read(cls, source: ForeignModel) -> ModelSpec | None:
        config = source.hub_config(cls.hub_types)
        return hub_folder.read_folder(cls, source.path, config) if config else None
