"""A run's settings: a preset or a YAML file, then KEY=VALUE, with `auto` left to the data."""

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
    units: Units = Field("characters", description="What the model spells with.")
    pieces: PositiveInt | None = Field(
        None, description="The most SentencePiece units; null suits them to the text."
    )
    style: Literal["corpus", "model"] = Field(
        "corpus",
        description="`model` gives transcripts the case and punctuation of `--init`, if they have "
        "none.",
    )
    lexicon: str | None = Field(
        None, description="For `lfmmi`: the words' phones; null spells them."
    )
    alignments: str | None = Field(
        None, description="For `lfmmi`: a folder of Kaldi's alignments, to learn those instead."
    )
    graph: str | None = Field(
        None, description="Their graph's folder; null means `graph` in theirs."
    )
    chunk_frames: int = Field(
        150, ge=20, description="The length of the chunks that those are cut into."
    )
    weights: tuple[Annotated[float, Field(gt=0, le=1000)], ...] | None = Field(
        None,
        description="How many times each `--train` corpus comes in an epoch, as in `[1, 2.5]`.",
    )
    batch_seconds: PositiveFloat = Field(120, description="Audio in a batch, with its padding.")
    batch_utterances: PositiveInt = Field(128, description="The most utterances in a batch.")
    max_seconds: float = Field(60, gt=0, le=300, description="Longer utterances are skipped.")
    max_skipped: float = Field(
        MAX_SKIPPED, ge=0, le=1, description="The share of skipped utterances that stops a run."
    )
    duplicates: Literal["refuse", "drop", "keep"] = Field(
        "refuse",
        description="For a recording that has two transcripts, or that is in the dev set too.",
    )
    window_shards: PositiveInt = Field(16, description="Shards that are shuffled together.")
    workers: NonNegativeInt | Literal["auto"] = Field(
        "auto", description="Loader processes: one beside a CPU, up to 8 beside a GPU."
    )


class AugmentConfig(Settings):
    speeds: tuple[Annotated[float, Field(ge=0.5, le=2)], ...] = Field(
        (0.9, 1.0, 1.1), min_length=1, description="Each utterance is played at one of these."
    )
    rooms: str | None = Field(None, description="A folder of room impulse responses.")
    room_probability: float = Field(0.3, ge=0, le=1, description="The share that gets one.")
    noises: str | None = Field(None, description="A folder or a corpus of noise.")
    noise_probability: float = Field(0.5, ge=0, le=1, description="The share that gets some.")
    noise_snr_db: tuple[float, float] = Field((5, 20), description="The signal-to-noise ratios.")
    gain_db: float = Field(0, ge=0, le=60, description="The largest change of loudness.")
    stretch: float = Field(0, ge=0, le=0.5, description="The largest change of tempo, as a share.")
    colour_db: float = Field(0, ge=0, le=20, description="Typical ripple of a random equaliser.")
    time_warp_frames: NonNegativeInt = Field(0, description="SpecAugment's largest time warp.")
    frequency_masks: NonNegativeInt = Field(2, description="SpecAugment's masks across bins.")
    frequency_mask_bins: NonNegativeInt = Field(10, description="The widest of those.")
    time_masks_per_second: float = Field(0.2, ge=0, le=20, description="Its masks across frames.")
    time_masks: NonNegativeInt | None = Field(
        None, description="A fixed number in that rate's place."
    )
    time_mask_frames: NonNegativeInt = Field(
        50, description="The longest of those; never more than a fifth of the utterance."
    )

    @property
    def repeats(self) -> bool:
        """Whether an utterance has the same features in each epoch that gives it the same speed."""
        masks = self.time_masks_per_second if self.time_masks is None else self.time_masks
        changes = self.rooms, self.noises, self.gain_db, self.stretch, self.colour_db
        return not any((*changes, self.time_warp_frames, self.frequency_masks, masks))


class TrainConfig(Settings):
    epochs: PositiveInt = Field(120, description="Passes over the training set.")
    max_steps: PositiveInt | None = Field(
        None, description="Stop here. The schedule is unchanged, so raising it resumes the run."
    )
    seed: int = Field(0, ge=0, description="Fixes the weights, the batches and the augmentation.")
    optimizer: Literal["adamw", "muon"] = Field(
        "adamw", description="`muon` is Muon for hidden matrices and AdamW for the rest."
    )
    learning_rate: PositiveFloat = Field(1e-3, description="The rate at the end of warm-up.")
    warmup_steps: NonNegativeInt = Field(25000, description="Steps over which the rate rises.")
    decay: Literal["linear", "inverse_sqrt", "exponential"] = Field(
        "inverse_sqrt", description="How it falls afterwards; `linear` nears 0 in the last epoch."
    )
    epoch_decay: float = Field(0.9, gt=0, le=1, description="Each epoch's factor, if exponential.")
    weight_decay: float = Field(0, ge=0, description="Decoupled, on hidden matrices only.")
    clip: PositiveFloat = Field(5, description="The largest norm of the gradient.")
    accumulate: PositiveInt = Field(1, description="Batches in a step.")
    precision: Literal["auto", "float32", "bfloat16", "float16"] = Field(
        "auto", description="`auto` mixes in 16 bits where the device is faster with them."
    )
    compile: bool = Field(False, description="Run the network's blocks through `torch.compile`.")
    checkpoint_activations: bool = Field(
        False, description="Compute each block again in the backward pass, to save memory."
    )
    init: Literal["auto", "all", "adapt", "encoder"] = Field(
        "auto",
        description="What to take from `--init`; `auto` is all of the same family's model, and "
        "`adapt` also lets its tokens change.",
    )
    freeze: float | None = Field(
        None,
        ge=0,
        le=1,
        description="Keep the first layers of `--init` as they are, and this share of its blocks.",
    )
    rank: PositiveInt | None = Field(
        None, description="For Parakeet: train only adapters of this rank, in the other blocks."
    )
    adapter_share: float = Field(
        1, gt=0, le=1, description="Of what they have learnt, how much the final model gets."
    )
    must_improve: bool = Field(
        False, description="Give back the model of `--init` if none has a lower dev WER."
    )
    normalize: Normalization = Field("none", description="What the dev WER ignores.")
    replace: str | None = Field(None, description="A file of phrases that it counts as others.")
    keep_best: PositiveInt = Field(10, description="Epochs kept by dev WER, and averaged.")
    checkpoint_every: PositiveInt = Field(1000, description="In steps; also after each epoch.")
    log_every: PositiveInt = Field(20, description="In steps; also after each epoch.")


class Config(Settings):
    """Every value of a run."""

    family: str
    features: Any  # the family's `FrontEnd`
    data: DataConfig = DataConfig()
    augment: AugmentConfig = AugmentConfig()
    model: SerializeAsAny[Description]
    train: TrainConfig = TrainConfig()
    decode: DecodeOptions = DecodeOptions()

    def __reduce__(self) -> tuple[Any, ...]:
        """Its class is made for the family at run time, so pickle cannot name it."""
        return parse_config, (self.model_dump(), "the first rank")

    @model_validator(mode="after")
    def _check_fit(self) -> Self:
        for key in ("lexicon", "alignments", "graph"):
            if getattr(self.data, key) and key not in self.model.sources:
                raise ValueError(f"the family {self.family} takes no data.{key}")
        if self.train.rank and not self.model.takes_adapters:
            raise ValueError(f"the family {self.family} takes no train.rank")
        if self.train.rank and self.train.freeze == 1:
            raise ValueError("train.freeze=1 leaves no block for the adapters")
        augment = self.augment
        if self.features.size == 1 and (
            augment.frequency_masks
            or augment.stretch
            or augment.colour_db
            or augment.time_warp_frames
        ):
            raise ValueError(
                "samples have no bins: set augment.frequency_masks, stretch, colour_db "
                "and time_warp_frames to 0"
            )
        if self.features.size < self.model.fewest_bins:
            raise ValueError(
                f"features.num_mel_bins or size must be {self.model.fewest_bins} or more"
            )
        return self


@functools.cache
def _config_of(family: type[Description]) -> type[Config]:
    return create_model(
        "Config", __base__=Config, features=(family.features, ...), model=(family, family())
    )


def parse_config(values: Mapping[str, Any], where: str) -> Config:
    return _config_of(find_family(values.get("family"), where)).parse(values, where)


@dataclass(frozen=True)
class Recipe:
    """A checked `Config` in which the keys of `automatic` still await the data.

    Attributes:
        model: the finished model that it describes, if it was made `of` one.
    """

    config: Config
    automatic: frozenset[str] = frozenset()
    model: ModelSpec | None = None

    @classmethod
    def of(cls, model: ModelSpec, decode: DecodeOptions) -> Self:
        """For testing a model, which may be of a family that cannot be trained."""
        values = {"family": model.family, "features": model.features, "model": model.description}
        config = _config_of(type(model.description)).model_construct(None, decode=decode, **values)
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

        Args:
            init: the model that the preset `finetune` adapts.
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
        given = settings.unflatten({key: flat[key] for key in flat if key not in automatic})
        config = parse_config(settings.merge({"features": {}}, given), where)
        if config.model.searches:
            config.model.search(config.decode)
            if code := find_language(config.decode.language, config.model.language_codes):
                config = config.changed({"decode.language": code})
        return cls(config, automatic)

    def requested(self) -> dict[str, Any]:
        """Each dotted key with its value, or with `auto`."""
        values = settings.flatten(self.config.model_dump(mode="json"))
        return values | dict.fromkeys(self.automatic, AUTO)

    def fill(self, config: Config, choices: Mapping[str, Any]) -> Config:
        """`config` with those of the choices that were left to the data."""
        return config.changed({key: choices[key] for key in choices if key in self.automatic})
