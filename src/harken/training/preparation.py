"""Everything before the first step: pack, choose, hold out and screen."""

import functools
import logging
import shutil
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from harken.errors import ConfigError, UtteranceError
from harken.models.description import Description, Sources
from harken.shards.index import Entry
from harken.text import Tokenizer
from harken.text.replacements import Replacements
from harken.training import choices, input_path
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


def fingerprints(args: RunArguments, store: Path, features: bool) -> dict[str, list[str]]:
    return {
        role: [fingerprint(corpus, store, args.allow_commands, features) for corpus in corpora]
        for role, corpora in corpora_of(args).items()
    }


def corpora_of(args: RunArguments) -> dict[str, list[str]]:
    train = [args.train] if isinstance(args.train, str | Path) else args.train
    return {"train": [str(each) for each in train], "dev": [str(args.dev)] if args.dev else []}


def starting_point(config: Config, args: RunArguments) -> StartingPoint | None:
    return StartingPoint(args.init, config, args.allow_commands) if args.init else None


def _texts(split: Split, model: Description) -> Iterator[str]:
    return (text for entry in split.entries() for text in texts_of(entry, model))


def prepare_run(
    recipe: Recipe, args: RunArguments, run: RunFolder, resuming: bool, ranks: int
) -> Prepared:
    weights, count = recipe.config.data.weights, len(corpora_of(args)["train"])
    if weights and len(weights) != count:
        raise ConfigError(
            f"data.weights is {list(weights)}. Give one for each of the {count} corpora."
        )
    if not count:
        raise ConfigError("There is nothing to train on. Give a corpus as args.train.")
    start = starting_point(recipe.config, args)
    needs_start = recipe.config.train.init != "auto" or recipe.config.train.freeze is not None
    if needs_start and not (start or resuming):
        raise ConfigError("train.init and train.freeze concern a model. Name one with --init.")
    if recipe.config.train.rank and not (start and start.is_whole):
        raise ConfigError("Adapters need all of their model, to resume too. Name it with --init.")
    if recipe.config.train.replace:
        Replacements(recipe.config.train.replace)  # so that a fault in it shows before training
    stored = not recipe.config.features.takes_audio
    prints = fingerprints(args, run.data, stored) | (
        {"init": [start.fingerprint()]} if start else {}
    )
    config = run.recall(recipe, prints) if resuming else recipe.config

    def checked(split: Split) -> Split:
        split.tally.check(split.name, config.data.max_skipped, "data.max_skipped")
        return split

    def opened(role: str) -> Split:
        split = open_split(
            corpora_of(args)[role],
            prints[role],
            run.data,
            config.data.max_skipped,
            args.allow_commands,
            stored,
            resuming,
        ).select(lambda entry: input_path.check_entry(entry, config))
        return checked(without_conflicts(split, config.data.duplicates))

    train = opened("train")
    if args.dev:
        dev = opened("dev")
        train = checked(without_dev_recordings(train, dev, config.data.duplicates))
    else:
        train, dev = hold_out(train, with_copies=config.data.duplicates != "keep")
    if not resuming:
        run.restyled.unlink(missing_ok=True)  # of a start that failed
        shutil.rmtree(run.frozen, ignore_errors=True)
    if not resuming and start and start.is_whole and config.data.style == "model":
        write_restyled([train, dev], start.for_run(config), args.device, run.restyled)
    train, dev = restyled(train, run.restyled), restyled(dev, run.restyled)
    if resuming:
        tokenizer = Tokenizer.load(run.path)
    else:
        sources = Sources(
            functools.partial(_texts, train, config.model),
            functools.partial(_texts, dev, config.model),
            **config.data.model_dump(include={"lexicon", "alignments", "graph"}),
            folder=run.path,
            start=start.spec if start and start.is_whole else None,
        )
        config, tokenizer = choices.choose(recipe, train, sources, start, ranks)
        tokenizer.save(run.path)
        for path in config.model.find_files(run.path).values():  # of a start that failed
            path.unlink()
        config.model.make_files(sources, tokenizer)
    run.remember(recipe, config, prints, resuming)

    def fits(entry: Entry) -> bool:
        config.features.check_source(entry.feature_size, entry.sample_rate)
        frames = input_path.feature_frames(entry, config)
        check_fit(config.model, frames, map(tokenizer.sounds, texts_of(entry, config.model)))
        return True

    def can_be_learnt(entry: Entry) -> bool:
        tokenizer.check_pronounceable(entry.text)
        if config.model.takes_adapters and not tokenizer.can_spell(entry.text):
            word = next((w for w in entry.text.split() if not tokenizer.can_spell(w)), entry.text)
            detail = f"the model has no tokens for {word!r}. Write it as it is said."
            raise UtteranceError("word that the model cannot spell", detail)
        return fits(entry)

    train, dev = train.select(can_be_learnt), dev.select(fits)
    if config.data.alignments:
        alignments = Alignments(Path(config.data.alignments))
        train = train.select(
            lambda each: alignments.fit(each.id, input_path.feature_frames(each, config)).size > 0
        )
    for role, split in (("train", train), ("dev", dev)):
        split.tally.write(run.skipped / f"{role}.jsonl")
        checked(split)
        log.info("%s: %.1f minutes; %s", role, split.seconds() / 60, split.tally.describe())
    texts = (texts_of(entry, config.model)[0] for entry in dev.entries())
    labels = [label for text in texts for label in tokenizer.encode(text)]
    unknown = labels.count(tokenizer.unknown_id) / len(labels)
    log.info(
        "%d tokens (%s); %.1f %% of the dev set's are unknown",
        len(tokenizer),
        tokenizer.units,
        100 * unknown,
    )
    return Prepared(config, tokenizer, train, dev)
