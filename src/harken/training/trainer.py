"""The loop that trains every family."""

import contextlib
import functools
import logging
import math
import shutil
import time
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, ClassVar, cast

import torch
from torch import Tensor, nn

from harken import files
from harken.collate import CommonCollateFn
from harken.corpus.pool import in_groups
from harken.errors import TrainingError
from harken.models.folder import ModelSpec
from harken.models.network import build_network, load_network
from harken.recognizer import Recognizer
from harken.recognizer.decoder import Decoder
from harken.streamdata.audio_stages import LABEL_PADDING, Batch
from harken.streamdata.seeds import random_stream
from harken.training import input_path
from harken.training.acceleration import accelerate
from harken.training.accounts import Accounts
from harken.training.adapters import Adapters
from harken.training.checkpoints import Checkpoints, RunState
from harken.training.config import Recipe
from harken.training.dev_scores import (
    dev_wer,
    quick_recognizer,
    report_gain,
    transcribe_batch,
    wer_before,
)
from harken.training.final_model import Candidate, Measure, choose_best, write_model
from harken.training.forecast import Forecast
from harken.training.frozen_outputs import FrozenOutputs
from harken.training.interrupts import deferred_interrupts
from harken.training.metrics import MetricsLog
from harken.training.optimisation import Optimisation, choose_precision, learning_rate
from harken.training.preparation import Prepared, prepare_run, starting_point
from harken.training.ranks import Ranks, SharedLosses, naming_lost_ranks
from harken.training.run_folder import RunFolder
from harken.training.task import RunArguments, Task
from harken.training.threads import training_threads

log = logging.getLogger(__name__)

# More than float16's loss scale needs to find its level.
_MOST_FAILURES_IN_A_ROW = 25


class Trainer(Task):
    """Trains the recipe's family into `args.output`, resuming if a checkpoint is there.

    Attributes:
        measure: the result of `valid` by which epochs are ranked.
        on_step: is given the share of the run that is done, after each step.
    """

    measure: ClassVar[Measure] = Measure("dev_wer", "dev WER {:.1f} %")
    train_loader: Any
    valid_loader: Any

    def __init__(self, config: Recipe, args: RunArguments) -> None:
        super().__init__(config, args)
        self.on_step: Callable[[float], object] | None = None
        self.folder = RunFolder(Path(args.output))
        self._checkpoints = Checkpoints(self.folder.checkpoints)
        self._is_set_up = False
        self._scores: list[float] | None = None  # on the dev set, of the weights as they are
        self._seen: object = None  # what the folder was like when it was last locked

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
        self._learner = self._choose_what_learns()
        accelerate(self.model, self.config.train)
        self._optimisation = Optimisation(self.model, self.config.train, self._size)
        self.state = RunState()
        if resuming:
            self.state = self._checkpoints.restore(self._learner, self._optimisation)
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
        self._losses = SharedLosses(self.ranks, self.model, self.train_batch)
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

    def _choose_what_learns(self) -> nn.Module:
        """Gives what checkpoints hold: the network, or only its adapters."""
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
            self._seen = self._stamps()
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
        self._seed_torch(0)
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
            raise self._diverged("The dev loss is not finite")
        wer = dev_wer(references, hypotheses, self.config.train)
        # A dev set without alignments has no loss.
        losses = {"dev_loss": loss / len(references)} if loss else {}
        return losses | {"dev_wer": wer}

    @naming_lost_ranks()
    def run(self) -> None:
        """Train to the last epoch or to `train.max_steps`, and write the model folder."""
        if not self._is_set_up:
            self.setup()
        folder, state = self.folder, self.state
        with contextlib.ExitStack() as stack:
            stack.callback(self.ranks.close)
            stack.enter_context(training_threads(self._size))
            if self.ranks.is_first:
                stack.enter_context(files.locked(folder.path))
                if self._seen not in (None, self._stamps()):
                    raise TrainingError(
                        f"Another run has written to {folder.path}. Repeat the command."
                    )
                self._seen = None
                files.remove_partial(folder.path)
                self._metrics = MetricsLog(
                    folder.metrics, state.metrics_size, state.step, folder.tensorboard
                )
                stack.callback(self._metrics.close)
            with deferred_interrupts() as interrupted:
                self._started = time.monotonic() - state.seconds
                self._forecast = Forecast()
                while not self._is_done():
                    self._train_epoch(interrupted.is_set)
            best = self._finish()
        self._report_skipped()
        if state.wer_before is not None:
            report_gain(state.wer_before, best, self.config.train)

    def _best_weights(self) -> tuple[float, str, dict[str, Tensor]]:
        train = self.config.train
        last = {name: tensor.clone() for name, tensor in self._learner.state_dict().items()}
        candidates = {"the last weights": Candidate(last, self._scores)}
        kept = functools.partial(self._checkpoints.candidates, self.state, train.must_improve)
        candidates |= self.ranks.from_first(kept)
        best, name = choose_best(self._learner, candidates, self.valid, self.measure)
        if train.rank and train.adapter_share < 1:
            candidates = {
                name: Candidate(Adapters.scaled(candidates[name].weights, train.adapter_share))
            }
            best, name = choose_best(self._learner, candidates, self.valid, self.measure)
        self._learner.load_state_dict(last)
        return best, name, candidates[name].weights

    def _finish(self) -> float:
        """Write the model folder, and give its measure. Every rank helps to validate."""
        best, name, weights = self._best_weights()
        spec, before = self.spec, self.state.wer_before
        is_no_gain = self.config.train.must_improve and before is not None and best >= before
        if not self.ranks.is_first:
            return best
        needs_start = is_no_gain or self.config.train.rank
        start = starting_point(self.config, self.args) if needs_start else None
        if is_no_gain and start:
            log.warning(
                "No checkpoint beats the first model: the best has %s. So the result is the first "
                "model. Try more speech, or take that checkpoint with train.must_improve=false.",
                self.measure.shown.format(best),
            )
            best, name = cast(float, before), "the first model"
            spec, weights = start.spec, start.network.state_dict()
        elif isinstance(self._learner, Adapters) and start:
            self._learner.load_state_dict(weights)
            self._learner.add_to(weights := start.network.state_dict())
        write_model(spec, weights, self.folder.model)
        shutil.rmtree(self.folder.frozen, ignore_errors=True)
        log.info("Wrote %s from %s: %s", self.folder.model, name, self.measure.shown.format(best))
        return best

    def _report_skipped(self) -> None:
        for role, split in (("train", self.data.train), ("dev", self.data.dev)):
            if split.problems:
                log.warning("%s: %s; see %s", role, split.tally.counts(), self.folder.skipped)

    def _is_done(self) -> bool:
        train = self.config.train
        return self.train_loader.epoch >= train.epochs or self.state.step >= (
            train.max_steps or math.inf
        )

    def _progress(self) -> float:
        loader = self.train_loader
        return (loader.epoch + loader.position / len(loader)) / self.config.train.epochs

    def _share_done(self) -> float:
        return max(self._progress(), self.state.step / (self.config.train.max_steps or math.inf))

    def _train_epoch(self, interrupted: Callable[[], bool]) -> None:
        loader, state, train = self.train_loader, self.state, self.config.train
        for batches in in_groups(loader, train.accumulate):
            progress = self._progress()
            values = self._step([batch for batch in batches if batch], progress)
            ended = loader.position == len(loader)
            if ended:
                values |= self._end_epoch()
            last = ended or self._is_done()
            if last or state.step % train.log_every == 0:
                self._log(values, progress)
            stopping = any(self.ranks.gather(interrupted()))
            if last or stopping or state.step % train.checkpoint_every == 0:
                self._save()
            if stopping:
                log.warning("Saved after step %d. Repeat the command to resume.", state.step)
                raise KeyboardInterrupt
            self._forecast.after_step(self._share_done())
            if self.on_step:
                self.on_step(self._share_done())
            if last:
                return

    def _step(self, batches: Sequence[Batch], progress: float) -> dict[str, float]:
        state = self.state
        state.step, self._scores = state.step + 1, None
        rate = learning_rate(self.config.train, state.step, progress)
        utterances = sum(self.ranks.gather(sum(len(batch.ids) for batch in batches)))
        if not utterances:
            return {"lr": rate}
        self._seed_torch(state.step)
        own: dict[str, float] = defaultdict(float)
        for number, batch in enumerate(batches or [None], 1):
            try:
                with self._losses.accumulating(is_last=number >= len(batches)):
                    with self._optimisation.autocast():
                        losses = self._losses(batch)
                    # The ranks' gradients are averaged, and each utterance is to count alike.
                    self._optimisation.backward(losses["loss"] * self.ranks.total / utterances)
            except torch.OutOfMemoryError:
                raise TrainingError(
                    f"Out of memory on a batch of shape {batch and list(batch[1].shape)}: "
                    f"{batch and batch.ids}. Lower data.batch_seconds and raise train.accumulate."
                ) from None
            for name, loss in losses.items():
                own[name] += loss.item()
        sums = {"utterances": float(utterances)} | self.ranks.add(own)
        norm = self._optimisation.step(rate)
        if math.isfinite(norm + sums["loss"]):
            self.model.after_step(state.step)
            state.failures_in_a_row = 0
            state.loss_sums = {name: sums[name] + state.loss_sums.get(name, 0) for name in sums}
            return {"lr": rate, "grad_norm": norm}
        log.warning("Step %d was left out: its gradient is not finite", state.step)
        state.failures_in_a_row += 1
        if state.failures_in_a_row >= _MOST_FAILURES_IN_A_ROW:
            raise self._diverged(f"{state.failures_in_a_row} gradients in a row were not finite")
        return {"lr": rate}

    def _seed_torch(self, step: int) -> None:
        """The ranks start from the same weights, and then each has dropout of its own."""
        seeds = random_stream(self.config.train.seed, "step", step).integers(
            2**63, size=self.ranks.total
        )
        torch.manual_seed(int(seeds[self.ranks.number if step else 0]))

    def _diverged(self, symptom: str) -> TrainingError:
        remedy = "Start anew with a lower train.learning_rate"
        if self._optimisation.precision != torch.float32:
            remedy += ", or repeat the command with train.precision=float32"
        return TrainingError(f"{symptom} at step {self.state.step}. {remedy}.")

    def _end_epoch(self) -> dict[str, float]:
        loader, train = self.train_loader, self.config.train
        epoch = loader.epoch + 1
        tally = self._accounts.close(loader, f"epoch-{epoch:04}")
        scores = self.valid()
        entry = [scores[self.measure.key], scores.get("dev_loss", 0), epoch]
        self._scores = entry[:2]
        if self.ranks.is_first:
            self._checkpoints.offer(self._learner, self.state, entry, train.keep_best)
        elapsed = time.monotonic() - self._started
        log.info(
            "epoch %d/%d: %s%s; %s; %.1f min left",
            *(
                epoch,
                train.epochs,
                f"dev loss {scores['dev_loss']:.2f}, " if "dev_loss" in scores else "",
                self.measure.shown.format(entry[0]),
                tally.counts(),
            ),
            elapsed * (1 / self._share_done() - 1) / 60,
        )
        loader.set_epoch(epoch)
        return scores

    def _log(self, values: dict[str, float], progress: float) -> None:
        sums, self.state.loss_sums = self.state.loss_sums, {}
        utterances = sums.pop("utterances", 0)
        place = {
            "epoch": progress * self.config.train.epochs,
            "seconds": time.monotonic() - self._started,
        }
        means = {name: total / utterances for name, total in sums.items()}
        if self.ranks.is_first:
            self._metrics.write(self.state.step, place | means | values)

    def _save(self) -> None:
        tally = self._accounts.so_far(self.train_loader)
        if not self.ranks.is_first:
            return
        self.state.seconds = time.monotonic() - self._started
        self.state.metrics_size = self._metrics.size
        self.state.loader = self.train_loader.state_dict(tally)
        self._checkpoints.save(self._learner, self._optimisation, self.state)
