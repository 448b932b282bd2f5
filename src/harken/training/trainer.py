"""The `Trainer`, which sets up a run of any family and has the hooks that users override."""

import contextlib
import functools
import logging
import math
import shutil
from collections.abc import Callable, Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any, ClassVar, cast

import torch
from torch import Tensor, nn

from harken import files
from harken.collate import CommonCollateFn
from harken.errors import TrainingError
from harken.models.description import ModelSpec
from harken.models.network import build_network, load_network
from harken.recognizer import Recognizer
from harken.recognizer.decoder import Decoder
from harken.streamdata.audio_stages import LABEL_PADDING, Batch
from harken.training import input_path
from harken.training.acceleration import accelerate
from harken.training.accounts import Accounts
from harken.training.adapters import Adapters
from harken.training.checkpoints import Checkpoints, RunState, Weights
from harken.training.config import Recipe
from harken.training.final_model import best_weights, write_model
from harken.training.frozen_outputs import FrozenOutputs
from harken.training.loop import EpochLoop
from harken.training.metrics import MetricsLog
from harken.training.optimisation import Optimisation, choose_precision
from harken.training.preparation import Prepared, prepare_run, starting_point
from harken.training.ranks import Ranks, SharedLosses, naming_lost_ranks
from harken.training.run_folder import RunFolder
from harken.training.step import TrainingStep, seed_torch
from harken.training.task import RunArguments, Task
from harken.training.threads import training_threads
from harken.training.validation import (
    Metric,
    Validation,
    dev_wer,
    quick_recognizer,
    report_gain,
    transcribe_batch,
    wer_before,
)

log = logging.getLogger(__name__)


class Trainer(Task):
    """Trains the recipe's family into `args.output`, resuming if a checkpoint is there.

    Attributes:
        metric: the result of `valid` by which epochs are ranked.
        on_step: is given the share of the run that is done, after each step.
    """

    metric: ClassVar[Metric] = Metric("dev_wer", "dev WER {:.1f} %")
    train_loader: Any
    valid_loader: Any

    def __init__(self, config: Recipe, args: RunArguments) -> None:
        super().__init__(config, args)
        self.on_step: Callable[[float], object] | None = None
        self.folder = RunFolder(Path(args.output))
        self._checkpoints = Checkpoints(self.folder.checkpoints)
        self._is_set_up = False
        self._stamps_at_setup: object = None

    @classmethod
    def build_collate_fn(cls, args: object, train: bool) -> CommonCollateFn:
        """For a user's own loader. Labels are padded with -1, since 0 is the blank."""
        return CommonCollateFn(int_pad_value=LABEL_PADDING)

    @naming_lost_ranks()
    def setup(self) -> None:
        """Pack the corpora, fill in the `auto` settings, and build the loaders and the model."""
        self.ranks = Ranks(self.args.device)
        self.device = self.ranks.device
        resuming, self.data = self.ranks.from_first(self._prepare)
        self.config = self.data.config
        self._accounts = Accounts(self.folder, self.ranks, self.config.data.max_skipped)
        self.setup_dataloader()
        self.setup_model()
        if any((self.config.decode.lm, self.config.decode.hotwords, self.spec.files)):
            Decoder(self.spec, None, "cpu")  # so that a fault in those files shows before training
        self._trainable = self._freeze_and_adapt()
        accelerate(self.model, self.config.train)
        self._optimisation = Optimisation(self.model, self.config.train, self._size)
        self.state = RunState()
        if resuming:
            self.state = self._checkpoints.restore(self._trainable, self._optimisation)
            self.train_loader.load_state_dict(self.state.loader)
            log.info("Resuming after step %d", self.state.step)
        else:
            if self.config.train.rank:  # new adapters change nothing
                self.state.wer_before = self.valid()["dev_wer"]
            else:
                self.state.wer_before = self.ranks.from_first(self._initialise)
            if self.state.wer_before is not None:
                log.info("Before training: dev WER %.1f %%", self.state.wer_before)
            self.ranks.share_buffers(self.model)
        losses = SharedLosses(self.ranks, self.model, self.train_batch)
        self._step = TrainingStep(
            self.config.train, self.ranks, self.model, losses, self._optimisation, self.state
        )
        precision = str(self._optimisation.precision).removeprefix("torch.")
        log.info(
            "%s with %s parameters, on %s in %s",
            self.config.family,
            f"{self._size:,}",
            f"{self.ranks.total} ranks of {self.device.type}"
            if self.ranks.total > 1
            else self.device,
            precision,
        )
        self._is_set_up = True

    def _freeze_and_adapt(self) -> nn.Module:
        """Gives what is trained and saved: the network, or only its adapters."""
        train, self._size = self.config.train, self.model.size
        share = 0 if train.rank and train.freeze is None else train.freeze
        for layer in () if share is None else self.model.frozen_layers(share):
            layer.requires_grad_(False)
        if not train.rank:
            return self.model
        store = functools.partial(FrozenOutputs, self.folder.frozen)
        self.model.set_apart(share or 0, store if self.config.augment.repeats else lambda own: own)
        self.model.train()
        return Adapters(
            self.model, train.rank, choose_precision(train.precision, self.device, self._size)
        )

    def _prepare(self) -> tuple[bool, Any]:
        self.folder.check()  # before the lock's file is made
        with files.locked(self.folder.path):
            self.folder.claim()
            resuming = self._checkpoints.exist()
            data = self._prepare_data(resuming)
            self._stamps_at_setup = self._stamps()
            return resuming, data

    def _stamps(self) -> object:
        return self.folder.record.read_bytes(), self._checkpoints.stamp()

    def _prepare_data(self, resuming: bool) -> Prepared:
        return prepare_run(self.recipe, self.args, self.folder, resuming, self.ranks.total)

    def _initialise(self) -> float | None:
        """Gives the dev WER of the model to start from, if all of it is taken."""
        config, data = self.config, self.data
        if not (start := starting_point(config, self.args)):
            features = input_path.plain_features(data.train, config, data.tokenizer)
            self.model.learn_normalisation(features)
            return None
        start.copy_into(self.model, data.tokenizer)
        log.info(
            "Starting from %s %s", "all of" if start.is_whole else "the encoder of", self.args.init
        )
        return wer_before(start, data, self.device) if start.is_whole else None

    def setup_dataloader(self) -> None:
        self.train_loader, self.valid_loader = input_path.loaders(
            self.config, self.data.tokenizer, self.data.train, self.data.dev, self.ranks
        )

    def setup_model(self) -> None:
        config = self.config
        self.spec = ModelSpec(
            *(config.family, config.model, config.features, self.data.tokenizer, config.decode),
            files=config.model.find_files(self.folder.path),
        )
        seed_torch(config.train.seed, 0, self.ranks)
        if config.train.rank and (start := starting_point(config, self.args)):
            self.model = load_network(replace(start.spec, description=config.model), self.device)
        else:
            self.model = build_network(self.spec).to(self.device)

    def train_batch(self, batch: Batch) -> dict[str, Tensor]:
        """The batch's losses, each summed over its utterances. `loss` is minimised."""

        def moved(value: Any) -> Any:
            return tuple(map(moved, value)) if isinstance(value, tuple) else value.to(self.device)

        return self.model(*moved(batch[1:]))

    @functools.cached_property
    def _recognizer(self) -> Recognizer:
        return quick_recognizer(self.spec, self.model)

    @torch.no_grad()
    def valid(self) -> dict[str, float]:
        """The dev set's mean loss, and its WER under the family's quickest search."""
        self.model.eval()
        self.ranks.share_buffers(self.model)
        recognizer = self._recognizer
        loss, references, hypotheses = 0.0, [], []
        self.valid_loader.set_epoch(0)
        for batch, texts in filter(None, self.valid_loader):
            loss += float(self.train_batch(batch)["loss"])
            hypotheses += transcribe_batch(recognizer, batch)
            references += texts
        self.model.train()
        self._accounts.close(self.valid_loader, "validation")
        parts = self.ranks.gather((loss, references, hypotheses))
        loss = sum(own for own, _, _ in parts)
        references = [each for _, own, _ in parts for each in own]
        hypotheses = [each for _, _, own in parts for each in own]
        if not math.isfinite(loss):
            raise self._optimisation.diverged("The dev loss is not finite", self.state.step)
        wer = dev_wer(references, hypotheses, self.config.train)
        # A dev set without alignments has no loss.
        losses = {"dev_loss": loss / len(references)} if loss else {}
        return losses | {"dev_wer": wer}

    @naming_lost_ranks()
    def run(self) -> None:
        """Train to the last epoch or to `train.max_steps`, and write the model folder."""
        if not self._is_set_up:
            self.setup()
        with contextlib.ExitStack() as stack:
            stack.callback(self.ranks.close)
            stack.enter_context(training_threads(self._size))
            metrics = stack.enter_context(self._writing()) if self.ranks.is_first else None
            validation = Validation(self._trainable, self.valid, self.metric)
            step, checkpoints = self._step, self._checkpoints
            loop = EpochLoop(
                step, self.train_loader, validation, checkpoints, self._accounts, metrics
            )
            loop.run(self.on_step)
            best, name, weights = best_weights(step, validation, checkpoints, loop.scores)
            if self.ranks.is_first:
                best = self._write_model(best, name, weights)
        self._report_skipped()
        if self.state.wer_before is not None:
            report_gain(self.state.wer_before, best, self.config.train)

    @contextlib.contextmanager
    def _writing(self) -> Iterator[MetricsLog]:
        """Lock the run's folder, which must be as `setup` left it, and open its log."""
        folder, state = self.folder, self.state
        with files.locked(folder.path):
            if self._stamps_at_setup not in (None, self._stamps()):
                raise TrainingError(
                    f"Another run has written to {folder.path}. Repeat the command."
                )
            self._stamps_at_setup = None
            files.remove_partial(folder.path)
            metrics = MetricsLog(folder.metrics, state.metrics_size, state.step, folder.tensorboard)
            with contextlib.closing(metrics):
                yield metrics

    def _write_model(self, best: float, name: str, weights: Weights) -> float:
        """Write the best weights, or the first model's if they do no better. Gives their metric."""
        spec, before = self.spec, self.state.wer_before
        is_no_gain = self.config.train.must_improve and before is not None and best >= before
        needs_start = is_no_gain or self.config.train.rank
        start = starting_point(self.config, self.args) if needs_start else None
        if is_no_gain and start:
            log.warning(
                "No checkpoint beats the first model: the best has %s. So the result is the first "
                "model. Try more speech, or take that checkpoint with train.must_improve=false.",
                self.metric.shown.format(best),
            )
            best, name = cast(float, before), "the first model"
            spec, weights = start.spec, start.network.state_dict()
        elif isinstance(self._trainable, Adapters) and start:
            self._trainable.load_state_dict(weights)
            self._trainable.add_to(weights := start.network.state_dict())
        write_model(spec, weights, self.folder.model)
        shutil.rmtree(self.folder.frozen, ignore_errors=True)
        log.info("Wrote %s from %s: %s", self.folder.model, name, self.metric.shown.format(best))
        return best

    def _report_skipped(self) -> None:
        for role, split in (("train", self.data.train), ("dev", self.data.dev)):
            if split.problems:
                log.warning("%s: %s; see %s", role, split.tally.counts(), self.folder.skipped)
