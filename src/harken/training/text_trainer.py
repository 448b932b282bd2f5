"""The loop, fed with text instead of speech."""

import hashlib
import logging
import math
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np
import torch

from harken.corpus.sentences import read_sentences
from harken.errors import ConfigError, DataError
from harken.models.opening import open_model
from harken.streamdata.seeds import random_stream
from harken.text import Tokenizer
from harken.text.vocabulary import build_tokenizer, choose_units, count_words
from harken.training.config import Config
from harken.training.corpora import dev_size
from harken.training.preparation import corpora_of
from harken.training.text_loader import TextLoader
from harken.training.trainer import Trainer
from harken.training.validation import Metric

log = logging.getLogger(__name__)

MAX_TOKENS = 1000  # a longer line is cut into pieces
_WARMUP_SHARE = 0.05


@dataclass(frozen=True)
class PreparedText:
    config: Config
    tokenizer: Tokenizer
    train: list[np.ndarray]
    dev: list[np.ndarray]


class TextTrainer(Trainer):
    """Trains on text files or transcripts, with the tokens of the recogniser `args.init`."""

    metric: ClassVar[Metric] = Metric("dev_perplexity", "dev perplexity {:.2f}")

    def _prepare_data(self, resuming: bool) -> Any:
        args, recipe = self.args, self.recipe
        corpora = {
            role: [list(read_sentences(name, args.allow_commands)) for name in names]
            for role, names in corpora_of(args).items()
        }
        prints = {role: list(map(_fingerprint, texts)) for role, texts in corpora.items()}
        train, dev = ([line for text in texts for line in text] for texts in corpora.values())
        if not train:
            raise ConfigError("There is nothing to train on. Give a text as args.train.")
        if not dev:
            train, dev = _hold_out(train)
        if args.init:
            recogniser = open_model(args.init, args.allow_commands)
            if list(recogniser.description.searches) == ["graph_search"]:
                raise ConfigError(f"{args.init} decodes through a graph, which takes only n-grams.")
            given = recogniser.tokenizer
            prints["init"] = [_fingerprint(given.tokens)]
        if resuming:
            config, tokenizer = self.folder.recall(recipe, prints), Tokenizer.load(self.folder.path)
        else:
            config, words = recipe.config, count_words(train)
            steps = (
                config.train.epochs * len(train) / config.data.batch_utterances / self.ranks.total
            )
            choices = {
                "data.units": choose_units(words),
                "train.warmup_steps": round(_WARMUP_SHARE * steps),
            }
            config = recipe.fill(config, choices)
            tokenizer = (
                given
                if args.init
                else build_tokenizer(words, config.data.units, config.data.pieces)
            )
            tokenizer.save(self.folder.path)
        self.folder.remember(recipe, config, prints, resuming)
        data = PreparedText(
            config, tokenizer, _tokenized(train, tokenizer), _tokenized(dev, tokenizer)
        )
        unknown = float(np.mean(np.concatenate(data.train) == tokenizer.unknown_id))
        log.info(
            "%d sentences to train on, %d to validate; %.1f %% of their tokens are unknown",
            *(len(train), len(dev), 100 * unknown),
        )
        if unknown > 0.5:
            raise DataError("The recogniser has no tokens for most of the text. Check its case.")
        return data

    def _initialise(self) -> None:
        """The recogniser lends only its tokens."""

    def _report_skipped(self) -> None:
        """No line is left out."""

    def setup_dataloader(self) -> None:
        self.train_loader, self.valid_loader = (
            TextLoader(text, self.config.data.batch_utterances, self.config.train.seed, self.ranks)
            for text in (self.data.train, self.data.dev)
        )

    @torch.no_grad()
    def valid(self) -> dict[str, float]:
        """The dev set's mean loss, and its perplexity for a token."""
        self.model.eval()
        self.valid_loader.set_epoch(0)
        own = sum(float(self.train_batch(batch)["loss"]) for batch in self.valid_loader if batch)
        self.model.train()
        loss, dev = sum(self.ranks.gather(own)), self.data.dev
        if not (per_token := loss / sum(len(each) + 1 for each in dev)) < 100:
            raise self._optimisation.diverged("The dev loss is not finite", self.state.step)
        return {"dev_loss": loss / len(dev), "dev_perplexity": math.exp(per_token)}


def _fingerprint(lines: list[str]) -> str:
    return hashlib.sha256("\n".join(lines).encode()).hexdigest()[:16]


def _hold_out(lines: list[str]) -> tuple[list[str], list[str]]:
    if len(lines) < 2:
        raise DataError("The text has too little to hold a part out. Give --dev.")
    count = dev_size(len(lines))
    shuffled = [lines[index] for index in random_stream("hold out").permutation(len(lines))]
    return shuffled[count:], shuffled[:count]


def _tokenized(lines: list[str], tokenizer: Tokenizer) -> list[np.ndarray]:
    whole = (np.array(tokenizer.encode(line), np.int32) for line in lines)
    return [each[at : at + MAX_TOKENS] for each in whole for at in range(0, len(each), MAX_TOKENS)]
