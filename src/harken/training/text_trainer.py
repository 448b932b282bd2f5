"""Training a language model on text, through the same loop as speech."""

import hashlib
import logging
import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, NamedTuple

import numpy as np
import torch

from harken.collate import collate_tokens
from harken.corpus.sentences import read_sentences
from harken.corpus.tally import Tally
from harken.errors import ConfigError, DataError
from harken.models.opening import open_model
from harken.streamdata.audio_stages import LABEL_PADDING
from harken.streamdata.stage import random_stream
from harken.text import Tokenizer
from harken.text.vocabulary import build_tokenizer, choose_units, count_words
from harken.training.config import Config
from harken.training.corpora import dev_size
from harken.training.preparation import corpora_of
from harken.training.ranks import Ranks
from harken.training.trainer import Trainer
from harken.training.validation import Metric

log = logging.getLogger(__name__)

MAX_TOKENS = 1000  # a longer line is cut into pieces
_WARMUP_SHARE = 0.05
_SORTED_BATCHES = 50  # this many batches' sentences are sorted together, to save padding


class TextBatch(NamedTuple):
    ids: list[int]
    labels: torch.Tensor  # (batch, length), padded with -1


class TextLoader:
    """The part of `ShardLoader` that the loop uses, for text. An idle rank's step is None."""

    def __init__(self, sentences: Sequence[np.ndarray], size: int, seed: int, ranks: Ranks) -> None:
        self._sentences, self._size, self._seed, self._ranks = sentences, size, seed, ranks
        self._lengths = np.array([len(each) for each in sentences])
        self.set_epoch(0)

    def set_epoch(self, epoch: int) -> None:
        self.epoch, self.position, self.tally = epoch, 0, Tally()

    def __len__(self) -> int:
        return math.ceil(len(self._sentences) / self._size / self._ranks.world_size)

    def __iter__(self) -> Iterator[TextBatch | None]:
        random = random_stream(self._seed, self.epoch, "text")
        order = random.permutation(len(self._sentences))
        windows = np.arange(len(order)) // (_SORTED_BATCHES * self._size)
        order = order[np.lexsort((self._lengths[order], windows))]
        starts = random.permutation(np.arange(0, len(order), self._size))
        rank_starts = starts[self._ranks.rank :: self._ranks.world_size]
        while self.position < len(self):
            self.position += 1
            if self.position > len(rank_starts):
                yield None
                continue
            ids = order[rank_starts[self.position - 1] :][: self._size].tolist()
            self.tally.used += len(ids)
            labels = [torch.tensor(self._sentences[id], dtype=torch.int64) for id in ids]
            yield TextBatch(ids, collate_tokens(labels, LABEL_PADDING))

    def state_dict(self, tally: Tally) -> dict[str, Any]:
        batches = self.position * self._ranks.world_size
        return {"epoch": self.epoch, "batches": batches, "used": tally.used}

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """Resume. With another world size, part of a step may be repeated."""
        self.epoch = state["epoch"]
        self.position = min(state["batches"] // self._ranks.world_size, len(self) - 1)
        self.tally = Tally(state["used"] if self._ranks.is_rank_zero else 0)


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
        fingerprints = {role: list(map(_fingerprint, texts)) for role, texts in corpora.items()}
        train, dev = ([line for text in texts for line in text] for texts in corpora.values())
        if not train:
            raise ConfigError("There is nothing to train on. Give a text as args.train.")
        if not dev:
            train, dev = _hold_out(train)
        tokenizer = None
        if args.init:
            recogniser = open_model(args.init, args.allow_commands)
            if list(recogniser.description.searches) == ["graph_search"]:
                raise ConfigError(f"{args.init} decodes through a graph, which takes only n-grams.")
            tokenizer = recogniser.tokenizer
            fingerprints["init"] = [_fingerprint(tokenizer.tokens)]
        if resuming:
            config = self.folder.load_config(recipe, fingerprints)
            tokenizer = Tokenizer.load(self.folder.path)
        else:
            config, words = recipe.config, count_words(train)
            batches = config.train.epochs * len(train) / config.data.batch_utterances
            warmup = round(_WARMUP_SHARE * (batches / self.ranks.world_size))
            choices = {"data.units": choose_units(words), "train.warmup_steps": warmup}
            config = recipe.fill(config, choices)
            if tokenizer is None:
                tokenizer = build_tokenizer(words, config.data.units, config.data.pieces)
            tokenizer.save(self.folder.path)
        self.folder.save_config(recipe, config, fingerprints, resuming)
        data = PreparedText(
            config, tokenizer, _tokenized(train, tokenizer), _tokenized(dev, tokenizer)
        )
        unknown = float(np.mean(np.concatenate(data.train) == tokenizer.unknown_id))
        message = "%d sentences to train on, %d to validate; %.1f %% of their tokens are unknown"
        log.info(message, len(train), len(dev), 100 * unknown)
        if unknown > 0.5:
            raise DataError("The recogniser has no tokens for most of the text. Check its case.")
        return data

    def _initialise(self) -> None:
        """Copy no weights: only the tokens come from `args.init`."""

    def _report_skipped(self) -> None:
        """Report nothing, since no line is ever skipped."""

    def setup_dataloader(self) -> None:
        self.train_loader, self.valid_loader = (
            TextLoader(text, self.config.data.batch_utterances, self.config.train.seed, self.ranks)
            for text in (self.data.train, self.data.dev)
        )

    @torch.no_grad()
    def valid(self) -> dict[str, float]:
        """Return the dev set's mean loss, and its perplexity per token."""
        self.model.eval()
        self.valid_loader.set_epoch(0)
        loss = sum(float(self.train_batch(batch)["loss"]) for batch in self.valid_loader if batch)
        self.model.train()
        loss, dev = sum(self.ranks.gather(loss)), self.data.dev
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
    sentences = (np.array(tokenizer.encode(line), np.int32) for line in lines)
    return [ids[i : i + MAX_TOKENS] for ids in sentences for i in range(0, len(ids), MAX_TOKENS)]
