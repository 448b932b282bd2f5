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
from more_itertools import flatten
from torch import Tensor, nn

from harken import files
from harken.collate import CommonCollateFn
from harken.errors import TrainingError
from harken.models.description import ModelSpec
from harken.models.network import build_network, load_network
from harken.recognizer import Recognizer
from harken.recognizer.decoder import Decoder
from harken.streamdata.audio_stages import LABEL_PADDING, Batch
from harken.streamdata.loader import ShardLoader
from harken.training import data_loading
from harken.training.acceleration import accelerate, training_threads
from harken.training.adapters import Adapters, FrozenOutputs
from harken.training.checkpoints import Checkpoints, RunState, Weights
from harken.training.config import Recipe
from harken.training.final_model import best_weights, write_model
from harken.training.loop import EpochLoop
from harken.training.metrics import MetricsLog
from harken.training.optimisation import Optimisation, choose_precision
from harken.training.preparation import Prepared, open_starting_point, prepare_run
from harken.training.ranks import DistributedLosses, Ranks, report_lost_ranks
from harken.training.run_folder import RunFolder
from harken.training.skip_report import SkipReport
from harken.training.step import TrainingStep, seed_torch
from harken.training.task import RunArguments, Task
from harken.training.validation import (
    Metric,
    Validation,
    dev_wer,
    initial_wer,
    quick_recognizer,
    report_gain,
    transcribe_batch,
)

log = logging.getLogger(__name__)


def _to_device(value: Any, device: torch.device) -> Any:
    if isinstance(value, tuple):
        return tuple(_to_device(item, device) for item in value)
    return value.to(device)


class Trainer(Task):
    """Trains a recipe into the run folder `args.output`, resuming if a checkpoint is there.

    Subclasses may override `setup_dataloader`, `setup_model`, `train_batch` and `valid`.

    Attributes:
        metric: the result of `valid` by which epochs are ranked.
        on_step: is called after each step with the share of the run that is done.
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
        """Return a collator for your own loader. It pads labels with -1, since 0 is the blank."""
        return CommonCollateFn(int_pad_value=LABEL_PADDING)

    @report_lost_ranks()
    def setup(self) -> None:
        """Pack the corpora, fill in the `auto` settings, and build the loaders and the model."""
        self.ranks = Ranks(self.args.device)
        self.device = self.ranks.device
        resuming, self.data = self.ranks.on_rank_zero(self._prepare)
        self.config = self.data.config
        self._skip_report = SkipReport(self.folder, self.ranks, self.config.data.max_skipped)
        self.setup_dataloader()
        self.setup_model()
        if any((self.config.decode.lm, self.config.decode.hotwords, self.spec.files)):
            Decoder(self.spec, None, "cpu")  # fails before training if one of those files is bad
        self._size = self.model.size
        self._trainable = self._freeze_and_adapt()
        accelerate(self.model, self.config.train)
        self._optimisation = Optimisation(self.model, self.config.train, self._size)
        self._load_or_initialise(resuming)
        losses = DistributedLosses(self.ranks, self.model, self.train_batch)
        self._step = TrainingStep(
            self.config.train, self.ranks, self.model, losses, self._optimisation, self.state
        )
        precision = str(self._optimisation.precision).removeprefix("torch.")
        ranks = self.ranks.world_size
        device = f"{ranks} ranks of {self.device.type}" if ranks > 1 else self.device
        family, size = self.config.family, f"{self._size:,}"
        log.info("%s with %s parameters, on %s in %s", family, size, device, precision)
        self._is_set_up = True

    def _load_or_initialise(self, resuming: bool) -> None:
        if resuming:
            self.state = self._checkpoints.restore(self._trainable, self._optimisation)
            self.train_loader.load_state_dict(self.state.loader)
            log.info("Resuming after step %d", self.state.step)
            return
        self.state = RunState()
        if self.config.train.rank:  # new adapters are zero, so this scores the initial model
            self.state.wer_before = self.valid()["dev_wer"]
        else:
            self.state.wer_before = self.ranks.on_rank_zero(self._initialise)
        if self.state.wer_before is not None:
            log.info("Before training: dev WER %.1f %%", self.state.wer_before)
        self.ranks.broadcast_buffers(self.model)

    def _freeze_and_adapt(self) -> nn.Module:
        """Return the module that is trained and saved: the network, or only its adapters."""
        train = self.config.train
        share = train.freeze or 0
        if train.rank or train.freeze is not None:
            for layer in self.model.frozen_layers(share):
                layer.requires_grad_(False)
        if not train.rank:
            return self.model
        cache = functools.partial(FrozenOutputs, self.folder.frozen)
        self.model.wrap_frozen_layers(
            share, cache if self.config.augment.is_cacheable else lambda run: run
        )
        self.model.train()
        precision = choose_precision(train.precision, self.device, self._size)
        return Adapters(self.model, train.rank, precision)

    def _prepare(self) -> tuple[bool, Any]:
        self.folder.check()  # before the lock file is created
        with files.locked(self.folder.path):
            self.folder.claim()
            resuming = self._checkpoints.exist()
            data = self._prepare_data(resuming)
            self._stamps_at_setup = self._stamps()
            return resuming, data

    def _stamps(self) -> object:
        return self.folder.record.read_bytes(), self._checkpoints.stamp()

    def _prepare_data(self, resuming: bool) -> Prepared:
        return prepare_run(self.recipe, self.args, self.folder, resuming, self.ranks.world_size)

    def _initialise(self) -> float | None:
        """Initialise from the data or `args.init`. Return the latter's dev WER if all is taken."""
        config, data = self.config, self.data
        if not (start := open_starting_point(config, self.args)):
            features = data_loading.sample_features(data.train, config, data.tokenizer)
            self.model.learn_normalisation(features)
            return None
        start.copy_into(self.model, data.tokenizer)
        part = "all of" if start.is_full_model else "the encoder of"
        log.info("Starting from %s %s", part, self.args.init)
        return initial_wer(start, data, self.device) if start.is_full_model else None

    def setup_dataloader(self) -> None:
        """Build `self.train_loader` and `self.valid_loader`."""
        self.train_loader, self.valid_loader = data_loading.loaders(
            self.config, self.data.tokenizer, self.data.train, self.data.dev, self.ranks
        )

    def setup_model(self) -> None:
        """Build the network as `self.model`, and its description as `self.spec`."""
        config, tokenizer = self.config, self.data.tokenizer
        paths = config.model.find_files(self.folder.path)
        self.spec = ModelSpec(
            config.family, config.model, config.features, tokenizer, config.decode, files=paths
        )
        seed_torch(config.train.seed, 0, self.ranks)
        if config.train.rank and (start := open_starting_point(config, self.args)):
            self.model = load_network(replace(start.spec, description=config.model), self.device)
        else:
            self.model = build_network(self.spec).to(self.device)

    def train_batch(self, batch: Batch) -> dict[str, Tensor]:
        """Return the batch's losses, each summed over its utterances. `loss` is minimised."""
        return self.model(*_to_device(batch[1:], self.device))

    @functools.cached_property
    def _recognizer(self) -> Recognizer:
        return quick_recognizer(self.spec, self.model)

    @torch.no_grad()
    def valid(self) -> dict[str, float]:
        """Return the dev set's mean loss, and its WER with the family's quickest search."""
        self.model.eval()
        self.ranks.broadcast_buffers(self.model)
        recognizer = self._recognizer
        loss, references, hypotheses = 0.0, [], []
        self.valid_loader.set_epoch(0)
        for batch, texts in filter(None, self.valid_loader):
            loss += float(self.train_batch(batch)["loss"])
            hypotheses += transcribe_batch(recognizer, batch)
            references += texts
        self.model.train()
        self._skip_report.end_pass(self.valid_loader, "validation")
        loss = sum(self.ranks.gather(loss))
        references = list(flatten(self.ranks.gather(references)))
        hypotheses = list(flatten(self.ranks.gather(hypotheses)))
        if not math.isfinite(loss):
            raise self._optimisation.diverged("The dev loss is not finite", self.state.step)
        wer = dev_wer(references, hypotheses, self.config.train)
        # A dev set without alignments has no loss.
        losses = {"dev_loss": loss / len(references)} if loss else {}
        return losses | {"dev_wer": wer}

    @report_lost_ranks()
    def run(self) -> None:
        """Train to the last epoch or to `train.max_steps`, and write the model folder."""
        if not self._is_set_up:
            self.setup()
        with contextlib.ExitStack() as stack:
            stack.callback(self.ranks.close)
            stack.enter_context(training_threads(self._size))
            metrics = (
                stack.enter_context(self._open_for_writing()) if self.ranks.is_rank_zero else None
            )
            validation = Validation(self._trainable, self.valid, self.metric)
            step, checkpoints = self._step, self._checkpoints
            loop = EpochLoop(
                step, self.train_loader, validation, checkpoints, self._skip_report, metrics
            )
            loop.run(self.on_step)
            best, name, weights = best_weights(step, validation, checkpoints, loop.scores)
            self._stop_workers()
            if self.ranks.is_rank_zero:
                best = self._write_model(best, name, weights)
        self._report_skipped()
        if self.state.wer_before is not None:
            report_gain(self.state.wer_before, best, self.config.train)

    def _stop_workers(self) -> None:
        for loader in (self.train_loader, self.valid_loader):
            if isinstance(loader, ShardLoader):  # a subclass may have loaders of its own
                loader.stop_workers()

    @contextlib.contextmanager
    def _open_for_writing(self) -> Iterator[MetricsLog]:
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
        """Write the best weights, or the initial ones if no better, and return their metric."""
        spec, before = self.spec, self.state.wer_before
        is_no_gain = self.config.train.must_improve and before is not None and best >= before
        needs_start = is_no_gain or self.config.train.rank
        start = open_starting_point(self.config, self.args) if needs_start else None
        if is_no_gain and start:
            log.warning(
                "No checkpoint beats the first model: the best has %s. So the result is the first "
                "model. Try more speech, or take that checkpoint with train.must_improve=false.",
                self.metric.template.format(best),
            )
            best, name = cast(float, before), "the first model"
            spec, weights = start.spec, start.network.state_dict()
        elif isinstance(self._trainable, Adapters) and start:
            self._trainable.load_state_dict(weights)
            weights = start.network.state_dict()
            self._trainable.add_to(weights)
        write_model(spec, weights, self.folder.model)
        shutil.rmtree(self.folder.frozen, ignore_errors=True)
        log.info("Wrote %s from %s: %s", self.folder.model, name, self.metric.template.format(best))
        return best

    def _report_skipped(self) -> None:
        for role, split in (("train", self.data.train), ("dev", self.data.dev)):
            if split.problems:
                log.warning("%s: %s; see %s", role, split.tally.counts(), self.folder.skipped)
