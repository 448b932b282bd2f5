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
from harken.streamdata.seeds import random_stream
from harken.training.checkpoints import RunState
from harken.training.config import TrainConfig
from harken.training.optimisation import Optimisation, learning_rate
from harken.training.ranks import Ranks, SharedLosses

log = logging.getLogger(__name__)

# More than float16's loss scale needs to find its level.
_MOST_FAILURES_IN_A_ROW = 25


def seed_torch(seed: int, step: int, ranks: Ranks) -> None:
    """The ranks start from the same weights at step 0, and then each has dropout of its own."""
    seeds = random_stream(seed, "step", step).integers(2**63, size=ranks.total)
    torch.manual_seed(int(seeds[ranks.number if step else 0]))


@dataclass
class TrainingStep:
    config: TrainConfig
    ranks: Ranks
    model: Network
    losses: SharedLosses
    optimisation: Optimisation
    state: RunState

    def __call__(self, batches: Sequence[Batch], progress: float) -> dict[str, float]:
        """Train on this rank's batches, if it has any, and give the values to log.

        Args:
            progress: the share of all epochs that is done, which the learning rate follows.
        """
        state = self.state
        state.step += 1
        rate = learning_rate(self.config, state.step, progress)
        utterances = sum(self.ranks.gather(sum(len(batch.ids) for batch in batches)))
        if not utterances:
            return {"lr": rate}
        seed_torch(self.config.seed, state.step, self.ranks)
        losses = self._accumulate_gradients(batches, utterances)
        sums = {"utterances": float(utterances)} | self.ranks.add(losses)
        norm = self.optimisation.step(rate)
        if math.isfinite(norm + sums["loss"]):
            self.model.after_step(state.step)
            state.failures_in_a_row = 0
            state.loss_sums = {name: sums[name] + state.loss_sums.get(name, 0) for name in sums}
            return {"lr": rate, "grad_norm": norm}
        log.warning("Step %d was left out: its gradient is not finite", state.step)
        state.failures_in_a_row += 1
        if state.failures_in_a_row >= _MOST_FAILURES_IN_A_ROW:
            symptom = f"{state.failures_in_a_row} gradients in a row were not finite"
            raise self.optimisation.diverged(symptom, state.step)
        return {"lr": rate}

    def _accumulate_gradients(self, batches: Sequence[Batch], utterances: int) -> dict[str, float]:
        """Gives this rank's sum of each loss. `utterances` counts those of all ranks."""
        sums: dict[str, float] = defaultdict(float)
        for number, batch in enumerate(batches or [None], 1):
            try:
                with self.losses.accumulating(is_last=number >= len(batches)):
                    with self.optimisation.autocast():
                        losses = self.losses(batch)
                    # The ranks' gradients are averaged, and each utterance is to count alike.
                    self.optimisation.backward(losses["loss"] * self.ranks.total / utterances)
            except torch.OutOfMemoryError:
                raise TrainingError(
                    f"Out of memory on a batch of shape {batch and list(batch[1].shape)}: "
                    f"{batch and batch.ids}. Lower data.batch_seconds and raise train.accumulate."
                ) from None
            for name, loss in losses.items():
                sums[name] += loss.item()
        return sums
