"""Everything before the first step: pack, choose, hold out and screen."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from harken.errors import ConfigError
from harken.shards.index import Entry
from harken.text import Tokenizer
from harken.training import choices, input_path
from harken.training.config import Config, Recipe
from harken.training.corpora import Split, fingerprint, hold_out, open_split, warn_of_overlap
from harken.training.run_folder import RunFolder

log = logging.getLogger(__name__)


@dataclass(frozen=True, kw_only=True)
class RunArguments:
    """What a run reads, where it writes, and what it runs on.

    Attributes:
        dev: None holds a part of `train` out.
        device: None takes CUDA if there is one.
    """

    output: str | Path
    train: Sequence[str | Path]
    dev: str | Path | None = None
    device: str | None = None
    allow_commands: bool = False


@dataclass(frozen=True)
class Prepared:
    config: Config
    tokenizer: Tokenizer
    train: Split
    dev: Split


def fingerprints(args: RunArguments) -> dict[str, list[str]]:
    return {
        role: [fingerprint(corpus, args.allow_commands) for corpus in corpora]
        for role, corpora in _corpora(args).items()
    }


def _corpora(args: RunArguments) -> dict[str, list[str]]:
    train = [args.train] if isinstance(args.train, str | Path) else args.train
    return {"train": [str(each) for each in train], "dev": [str(args.dev)] if args.dev else []}


def prepare_run(recipe: Recipe, args: RunArguments, run: RunFolder, resuming: bool) -> Prepared:
    weights, count = recipe.config.data.weights, len(_corpora(args)["train"])
    if weights and len(weights) != count:
        raise ConfigError(
            f"data.weights is {list(weights)}. Give one for each of the {count} corpora."
        )
    prints = fingerprints(args)
    config = run.recall(recipe, prints) if resuming else recipe.config

    def checked(split: Split) -> Split:
        split.tally.check(split.name, config.data.max_skipped, "data.max_skipped")
        return split

    train, dev = (
        open_split(
            corpora, prints[role], run.data, config.data.max_skipped, args.allow_commands
        ).select(lambda entry: input_path.check_length(entry, config))
        for role, corpora in _corpora(args).items()
    )
    if args.dev:
        warn_of_overlap(checked(train), checked(dev))
    else:
        train, dev = hold_out(checked(train))
    if resuming:
        tokenizer = Tokenizer.load(run.path)
    else:
        config, tokenizer = choices.choose(recipe, train)
        tokenizer.save(run.path)
    run.remember(recipe, config, prints)

    def fits(entry: Entry) -> bool:
        frames = input_path.feature_frames(entry, config)
        input_path.check_fit(config.model, frames, tokenizer.encode(entry.text))
        return True

    train, dev = train.select(fits), dev.select(fits)
    for role, split in (("train", train), ("dev", dev)):
        split.tally.write(run.skipped / f"{role}.jsonl")
        checked(split)
        log.info("%s: %.1f minutes; %s", role, split.seconds() / 60, split.tally.describe())
    labels = [label for entry in dev.entries() for label in tokenizer.encode(entry.text)]
    unknown = labels.count(tokenizer.unknown_id) / len(labels)
    log.info(
        "%d tokens (%s); %.1f %% of the dev set's are unknown",
        len(tokenizer),
        tokenizer.units,
        100 * unknown,
    )
    return Prepared(config, tokenizer, train, dev)
