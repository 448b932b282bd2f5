"""A run's settings: a preset or a YAML file, then KEY=VALUE overrides, then `auto` values."""

import functools
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import (
    Field,
    NonNegativeInt,
    PositiveFloat,
    PositiveInt,
    SerializeAsAny,
    create_model,
    model_validator,
)

from harken import settings
from harken.corpus.tally import MAX_SKIPPED
from harken.errors import ConfigError
from harken.models.description import Description, ModelSpec
from harken.models.registry import find_family, find_language
from harken.search import DecodeOptions
from harken.settings import Settings
from harken.text.normalisation import Normalization
from harken.text.tokenizer import Units
from harken.training.recipe_files import read_recipe

AUTO = "auto"
_AUTOMATIC = {
    "features.sample_frequency",
    "features.size",
    "features.frame_shift",
    "data.units",
    "data.batch_seconds",
    "train.epochs",
    "train.warmup_steps",
    "decode.language",
    "decode.piece_seconds",
    "decode.vad",
}


class DataConfig(Settings):
    units: Units = Field("characters", description="The kind of token that the model outputs.")
    pieces: PositiveInt | None = Field(
        None,
        description="The size limit of a SentencePiece vocabulary; null chooses it from the text.",
    )
    style: Literal["corpus", "model"] = Field(
        "corpus",
        description="`model` gives transcripts the case and punctuation of the `--init` model, if "
        "they have none.",
    )
    lexicon: str | None = Field(
        None, description="For `lfmmi`: a pronunciation lexicon; null spells the words."
    )
    alignments: str | None = Field(
        None, description="For `lfmmi`: a folder of Kaldi alignments to use as frame labels."
    )
    graph: str | None = Field(
        None,
        description="The decoding graph's folder; null means `graph` in `data.alignments`.",
    )
    chunk_frames: int = Field(150, ge=20, description="Frames in a chunk, with `data.alignments`.")
    weights: tuple[Annotated[float, Field(gt=0, le=1000)], ...] | None = Field(
        None,
        description="How many times each `--train` corpus comes in an epoch, as in `[1, 2.5]`.",
    )
    batch_seconds: PositiveFloat = Field(
        120, description="The most audio in a batch, with padding."
    )
    batch_utterances: PositiveInt = Field(128, description="The most utterances in a batch.")
    max_seconds: float = Field(60, gt=0, le=300, description="Longer utterances are skipped.")
    max_skipped: float = Field(
        MAX_SKIPPED, ge=0, le=1, description="Stop if over this share of utterances is skipped."
    )
    duplicates: Literal["refuse", "drop", "keep"] = Field(
        "refuse",
        description="What to do with a recording that has two transcripts, or is in the dev set.",
    )
    window_shards: PositiveInt = Field(16, description="Shards that are shuffled together.")
    workers: NonNegativeInt | Literal["auto"] = Field(
        "auto", description="Loader processes. `auto` is 1 on a CPU and up to 8 with a GPU."
    )


class AugmentConfig(Settings):
    speeds: tuple[Annotated[float, Field(ge=0.5, le=2)], ...] = Field(
        (0.9, 1.0, 1.1), min_length=1, description="Speed factors; each utterance gets one."
    )
    rooms: str | None = Field(None, description="A folder of impulse responses for reverberation.")
    room_probability: float = Field(0.3, ge=0, le=1, description="The chance of reverberation.")
    noises: str | None = Field(None, description="A folder or a corpus of noise to add.")
    noise_probability: float = Field(0.5, ge=0, le=1, description="The chance of added noise.")
    noise_snr_db: tuple[float, float] = Field(
        (5, 20), description="The lowest and the highest signal-to-noise ratio, in decibels."
    )
    gain_db: float = Field(0, ge=0, le=60, description="The largest random change of loudness.")
    stretch: float = Field(0, ge=0, le=0.5, description="The largest relative change of tempo.")
    colour_db: float = Field(0, ge=0, le=20, description="The deviation of a random equaliser.")
    time_warp_frames: NonNegativeInt = Field(0, description="SpecAugment's largest time warp.")
    frequency_masks: NonNegativeInt = Field(2, description="SpecAugment's frequency masks.")
    frequency_mask_bins: NonNegativeInt = Field(10, description="The widest frequency mask.")
    time_masks_per_second: float = Field(
        0.2, ge=0, le=20, description="SpecAugment's time masks for each second of audio."
    )
    time_masks: NonNegativeInt | None = Field(
        None, description="A fixed number of time masks, in place of `time_masks_per_second`."
    )
    time_mask_frames: NonNegativeInt = Field(
        50, description="The longest time mask, which never exceeds a fifth of the utterance."
    )

    @property
    def is_cacheable(self) -> bool:
        """Whether an utterance has the same features in every epoch with the same speed."""
        masks = self.time_masks_per_second if self.time_masks is None else self.time_masks
        changes = self.rooms, self.noises, self.gain_db, self.stretch, self.colour_db
        return not any((*changes, self.time_warp_frames, self.frequency_masks, masks))


class TrainConfig(Settings):
    epochs: PositiveInt = Field(120, description="Passes over the training set.")
    max_steps: PositiveInt | None = Field(
        None, description="Stop after this step. The schedule ignores it, so raise it to resume."
    )
    seed: int = Field(0, ge=0, description="Seeds the weights, batches and augmentation.")
    optimizer: Literal["adamw", "muon"] = Field(
        "adamw", description="`muon` is Muon for hidden matrices and AdamW for the rest."
    )
    learning_rate: PositiveFloat = Field(1e-3, description="The peak rate, reached after warm-up.")
    warmup_steps: NonNegativeInt = Field(
        25000, description="Steps in which the learning rate rises."
    )
    decay: Literal["linear", "inverse_sqrt", "exponential"] = Field(
        "inverse_sqrt", description="The decay after warm-up; `linear` nears 0 in the last epoch."
    )
    epoch_decay: float = Field(
        0.9, gt=0, le=1, description="The rate's factor for each epoch of `exponential` decay."
    )
    weight_decay: float = Field(0, ge=0, description="Decoupled weight decay of hidden matrices.")
    clip: PositiveFloat = Field(5, description="The gradient is clipped to this norm.")
    accumulate: PositiveInt = Field(1, description="Batches whose gradients make up one step.")
    precision: Literal["auto", "float32", "bfloat16", "float16"] = Field(
        "auto", description="Mixed precision. `auto` uses 16 bits where that is faster."
    )
    compile: bool = Field(False, description="Run the network's blocks through `torch.compile`.")
    checkpoint_activations: bool = Field(
        False, description="Compute each block again in the backward pass, to save memory."
    )
    init: Literal["auto", "all", "adapt", "encoder"] = Field(
        "auto",
        description="What to take from the `--init` model. `auto` is `all` for the same family, "
        "or else `encoder`; `adapt` is `all`, but lets the tokens change.",
    )
    freeze: float | None = Field(
        None,
        ge=0,
        le=1,
        description="Freeze the first layers of the `--init` model, and this share of its blocks.",
    )
    rank: PositiveInt | None = Field(
        None, description="For Parakeet: train only LoRA adapters of this rank, in unfrozen blocks."
    )
    adapter_share: float = Field(
        1, gt=0, le=1, description="The scale on the adapters' updates in the final model."
    )
    must_improve: bool = Field(
        False, description="Keep the `--init` model if no checkpoint has a lower dev WER."
    )
    normalize: Normalization = Field("none", description="Text normalisation for the dev WER.")
    replace: str | None = Field(None, description="A file of equivalent phrases for the dev WER.")
    keep_best: PositiveInt = Field(10, description="Average this many epochs, the best by dev WER.")
    checkpoint_every: PositiveInt = Field(
        1000, description="Steps between checkpoints. Each epoch also ends with one."
    )
    log_every: PositiveInt = Field(20, description="Steps between logs, besides each epoch's end.")


class Config(Settings):
    """All the settings of a run."""

    family: str
    features: Any  # the family's `FrontEnd`
    data: DataConfig = DataConfig()
    augment: AugmentConfig = AugmentConfig()
    model: SerializeAsAny[Description]
    train: TrainConfig = TrainConfig()
    decode: DecodeOptions = DecodeOptions()

    def __reduce__(self) -> tuple[Any, ...]:
        """Pickle by value, since each family has a subclass that is created at run time."""
        return parse_config, (self.model_dump(), "rank zero")

    @model_validator(mode="after")
    def _check_fit(self) -> Self:
        for key in ("lexicon", "alignments", "graph"):
            if getattr(self.data, key) and key not in self.model.data_keys:
                raise ValueError(f"the family {self.family} takes no data.{key}")
        if self.train.rank and not self.model.takes_adapters:
            raise ValueError(f"the family {self.family} takes no train.rank")
        if self.train.rank and self.train.freeze == 1:
            raise ValueError("train.freeze=1 leaves no block for the adapters")
        augment = self.augment
        spectral = augment.frequency_masks, augment.stretch, augment.colour_db
        if self.features.size == 1 and (any(spectral) or augment.time_warp_frames):
            raise ValueError(
                "samples have no bins: set augment.frequency_masks, stretch, colour_db "
                "and time_warp_frames to 0"
            )
        if self.features.size < self.model.min_bins:
            raise ValueError(f"features.num_mel_bins or size must be {self.model.min_bins} or more")
        return self


@functools.cache
def _config_class(family: type[Description]) -> type[Config]:
    return create_model(
        "Config", __base__=Config, features=(family.features, ...), model=(family, family())
    )


def parse_config(values: Mapping[str, Any], where: str) -> Config:
    return _config_class(find_family(values.get("family"), where)).parse(values, where)


@dataclass(frozen=True)
class Recipe:
    """The validated settings of a run, before the `auto` values are chosen from the data.

    Attributes:
        config: the settings, in groups such as `data`, `model`, `train` and `decode`.
        automatic: the dotted keys that are `auto`. `config` holds their defaults.
        model: the trained model that the recipe describes, if `Recipe.of` made it.
    """

    config: Config
    automatic: frozenset[str] = frozenset()
    model: ModelSpec | None = None

    @classmethod
    def of(cls, model: ModelSpec, decode: DecodeOptions) -> Self:
        """Make a recipe for testing a model, whose family need not be trainable."""
        values = {"family": model.family, "features": model.features, "model": model.description}
        config = _config_class(type(model.description)).model_construct(
            None, decode=decode, **values
        )
        return cls(config, model=model)

    @classmethod
    def load(
        cls,
        source: str | Path,
        overrides: Iterable[str] = (),
        *,
        init: str | Path | None = None,
        allow_commands: bool = False,
    ) -> Self:
        """Read a preset or a YAML file, and apply `KEY=VALUE` overrides.

        `init` is the model that the preset `finetune` adapts.
        """
        values = read_recipe(str(source), init, allow_commands)
        cls._check(values, str(source))
        for override in overrides:
            values = settings.merge(values, settings.parse_override(override))
        return cls._check(values, "KEY=VALUE")

    @classmethod
    def _check(cls, values: dict[str, Any], where: str) -> Self:
        if "family" not in values:
            raise ConfigError(f"{where} names no preset or family. Begin with `preset: u2-small`.")
        family = find_family(values["family"], where)
        if not family.trainer:
            raise ConfigError(f"{where}: {values['family']} models are imported, not trained.")
        allowed = _AUTOMATIC | {f"model.{key}" for key in family.automatic}
        flat = settings.flatten(values)
        automatic = frozenset(key for key in allowed if flat.get(key) == AUTO)
        explicit = settings.unflatten({key: flat[key] for key in flat if key not in automatic})
        config = parse_config(settings.merge({"features": {}}, explicit), where)
        if config.model.searches:
            config.model.search(config.decode)
            if code := find_language(config.decode.language, config.model.language_codes):
                config = config.changed({"decode.language": code})
        return cls(config, automatic)

    def requested(self) -> dict[str, Any]:
        """Return each dotted key with its value, or with `auto`."""
        values = settings.flatten(self.config.model_dump(mode="json"))
        return values | dict.fromkeys(self.automatic, AUTO)

    def fill(self, config: Config, choices: Mapping[str, Any]) -> Config:
        """Return `config` with those of `choices` applied whose keys are `auto`."""
        return config.changed({key: choices[key] for key in choices if key in self.automatic})
