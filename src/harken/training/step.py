"""One update of the weights: forward, backward and the optimiser's step, on all ranks."""

import logging
import math
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

import torch

from harken.errors import TrainingError
from harken.models.network import Network
from harken.streamdata.audio_stages import Batch
from harken.streamdata.stage import random_stream
from harken.training.checkpoints import RunState
from harken.training.config import TrainConfig
from harken.training.optimisation import Optimisation, learning_rate
from harken.training.ranks import DistributedLosses, Ranks

log = logging.getLogger(__name__)

# This exceeds the number of steps that float16's loss scaler needs to find its scale.
_MAX_FAILURES_IN_A_ROW = 25


def seed_torch(seed: int, step: int, ranks: Ranks) -> None:
    """Seed all ranks alike at step 0, for equal weights, and differently later, for dropout."""
    seeds = random_stream(seed, "step", step).integers(2**63, size=ranks.world_size)
    torch.manual_seed(int(seeds[ranks.rank if step else 0]))


@dataclass
class TrainingStep:
    config: TrainConfig
    ranks: Ranks
    model: Network
    losses: DistributedLosses
    optimisation: Optimisation
    state: RunState

    def __call__(self, batches: Sequence[Batch], progress: float) -> dict[str, float]:
        """Train on this rank's batches, if it has any, and return the values to log.

        `progress` is the share of all epochs that is done, which the learning rate follows.
        """
        state = self.state
        state.step += 1
        rate = learning_rate(self.config, state.step, progress)
        utterances = sum(self.ranks.gather(sum(len(batch.ids) for batch in batches)))
        if not utterances:
            return {"lr": rate}
        seed_torch(self.config.seed, state.step, self.ranks)
        losses = self._accumulate_gradients(batches, utterances)
        sums = {"utterances": float(utterances)} | self.ranks.sum(losses)
        norm = self.optimisation.step(rate)
        if math.isfinite(norm + sums["loss"]):
            self.model.after_step(state.step)
            state.failures_in_a_row = 0
            state.loss_sums = {name: sums[name] + state.loss_sums.get(name, 0) for name in sums}
            return {"lr": rate, "grad_norm": norm}
        log.warning("Step %d was left out: its gradient is not finite", state.step)
        state.failures_in_a_row += 1
        if state.failures_in_a_row >= _MAX_FAILURES_IN_A_ROW:
            symptom = f"{state.failures_in_a_row} gradients in a row were not finite"
            raise self.optimisation.diverged(symptom, state.step)
        return {"lr": rate}

    def _accumulate_gradients(self, batches: Sequence[Batch], utterances: int) -> dict[str, float]:
        """Return this rank's sum of each loss. `utterances` is the count over all ranks."""
        sums: dict[str, float] = defaultdict(float)
        for number, batch in enumerate(batches or [None], 1):
            try:
                with self.losses.accumulating(is_last=number >= len(batches)):
                    with self.optimisation.autocast():
                        losses = self.losses(batch)
                    # DDP averages over the ranks, so this gives each utterance the same weight.
                    self.optimisation.backward(losses["loss"] * self.ranks.world_size / utterances)
            except torch.OutOfMemoryError:
                raise TrainingError(
                    f"Out of memory on a batch of shape {batch and list(batch[1].shape)}: "
                    f"{batch and batch.ids}. Lower data.batch_seconds and raise train.accumulate."
                ) from None
            for name, loss in losses.items():
                sums[name] += loss.item()
        return sums
