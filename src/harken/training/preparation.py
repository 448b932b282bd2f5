"""Everything before the first step: packing, splitting, choosing settings and filtering."""

import functools
import logging
import shutil
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from harken.errors import ConfigError, UtteranceError
from harken.models.description import Description, TrainingInputs
from harken.shards.index import Entry
from harken.text import Tokenizer
from harken.text.replacements import Replacements
from harken.training import auto_settings, data_loading
from harken.training.config import Config, Recipe
from harken.training.corpora import Split, hold_out, open_split
from harken.training.duplicates import without_conflicts, without_dev_recordings
from harken.training.fingerprints import fingerprint
from harken.training.frame_labels import Alignments
from harken.training.restyling import restyled, write_restyled
from harken.training.run_folder import RunFolder
from harken.training.starting_point import StartingPoint
from harken.training.targets import check_fit, texts_of
from harken.training.task import RunArguments

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Prepared:
    config: Config
    tokenizer: Tokenizer
    train: Split
    dev: Split


def corpora_of(args: RunArguments) -> dict[str, list[str]]:
    train = [args.train] if isinstance(args.train, str | Path) else args.train
    return {"train": [str(each) for each in train], "dev": [str(args.dev)] if args.dev else []}


def open_starting_point(config: Config, args: RunArguments) -> StartingPoint | None:
    return StartingPoint(args.init, config, args.allow_commands) if args.init else None


def _texts(split: Split, model: Description) -> Iterator[str]:
    return (text for entry in split.entries() for text in texts_of(entry, model))


def prepare_run(
    recipe: Recipe, args: RunArguments, run: RunFolder, resuming: bool, world_size: int
) -> Prepared:
    config, corpora = recipe.config, corpora_of(args)
    weights, count = config.data.weights, len(corpora["train"])
    if weights and len(weights) != count:
        raise ConfigError(
            f"data.weights is {list(weights)}. Give one for each of the {count} corpora."
        )
    if not count:
        raise ConfigError("There is nothing to train on. Give a corpus as args.train.")
    start = open_starting_point(config, args)
    needs_start = config.train.init != "auto" or config.train.freeze is not None
    if needs_start and not (start or resuming):
        raise ConfigError("train.init and train.freeze concern a model. Name one with --init.")
    if config.train.rank and not (start and start.is_full_model):
        raise ConfigError("Adapters need all of their model, to resume too. Name it with --init.")
    if config.train.replace:
        Replacements(config.train.replace)  # fails now if the file is bad, not after an epoch
    has_features = not config.features.takes_audio
    fingerprints = {
        role: [fingerprint(name, run.data, args.allow_commands, has_features) for name in names]
        for role, names in corpora.items()
    }
    if start:
        fingerprints["init"] = [start.fingerprint()]
    if resuming:
        config = run.load_config(recipe, fingerprints)

    def checked(split: Split) -> Split:
        split.tally.check(split.name, config.data.max_skipped, "data.max_skipped")
        return split

    def open_role(role: str) -> Split:
        split = open_split(
            corpora[role],
            fingerprints[role],
            run.data,
            config.data.max_skipped,
            args.allow_commands,
            has_features,
            resuming,
        ).select(lambda entry: data_loading.check_entry(entry, config))
        return checked(without_conflicts(split, config.data.duplicates))

    train = open_role("train")
    if args.dev:
        dev = open_role("dev")
        train = checked(without_dev_recordings(train, dev, config.data.duplicates))
    else:
        train, dev = hold_out(train, with_copies=config.data.duplicates != "keep")
    if not resuming:
        run.restyled.unlink(missing_ok=True)  # left by an earlier start that failed
        shutil.rmtree(run.frozen, ignore_errors=True)
        if start and start.is_full_model and config.data.style == "model":
            write_restyled([train, dev], start.for_run(config), args.device, run.restyled)
    train, dev = restyled(train, run.restyled), restyled(dev, run.restyled)
    if resuming:
        tokenizer = Tokenizer.load(run.path)
    else:
        sources = TrainingInputs(
            functools.partial(_texts, train, config.model),
            functools.partial(_texts, dev, config.model),
            **config.data.model_dump(include={"lexicon", "alignments", "graph"}),
            folder=run.path,
            start=start.spec if start and start.is_full_model else None,
        )
        config, tokenizer = auto_settings.choose(recipe, train, sources, start, world_size)
        tokenizer.save(run.path)
        # An earlier start that failed may have left some.
        for path in config.model.find_files(run.path).values():
            path.unlink()
        config.model.make_files(sources, tokenizer)
    run.save_config(recipe, config, fingerprints, resuming)

    def fits(entry: Entry) -> bool:
        config.features.check_source(entry.feature_size, entry.sample_rate)
        frames = data_loading.feature_frames(entry, config)
        check_fit(config.model, frames, map(tokenizer.output_units, texts_of(entry, config.model)))
        return True

    def is_trainable(entry: Entry) -> bool:
        tokenizer.check_pronounceable(entry.text)
        if config.model.takes_adapters and not tokenizer.can_spell(entry.text):
            word = next((w for w in entry.text.split() if not tokenizer.can_spell(w)), entry.text)
            detail = f"the model has no tokens for {word!r}. Write it as it is said."
            raise UtteranceError("word that the model cannot spell", detail)
        return fits(entry)

    train, dev = train.select(is_trainable), dev.select(fits)
    if config.data.alignments:
        alignments = Alignments(Path(config.data.alignments))
        train = train.select(
            lambda each: alignments.fit(each.id, data_loading.feature_frames(each, config)).size > 0
        )
    for role, split in (("train", train), ("dev", dev)):
        split.tally.write(run.skipped / f"{role}.jsonl")
        checked(split)
        log.info("%s: %.1f minutes; %s", role, split.seconds() / 60, split.tally.describe())
    texts = (texts_of(entry, config.model)[0] for entry in dev.entries())
    labels = [label for text in texts for label in tokenizer.encode(text)]
    unknown = labels.count(tokenizer.unknown_id) / len(labels)
    message = "%d tokens (%s); %.1f %% of the dev set's are unknown"
    log.info(message, len(tokenizer), tokenizer.units, 100 * unknown)
    return Prepared(config, tokenizer, train, dev)
