"""How a network is run. The names are those of Kaldi's flags, with underscores."""

from pathlib import Path
from typing import Self

from pydantic import Field, model_validator

from harken.settings import Settings

_KALDI_FRAMES_PER_CHUNK = 50


class NnetOptions(Settings):
    output_node: str = Field("output", description="The node to compute; any node will do.")
    frame_subsampling_factor: int = Field(
        1, ge=1, le=100, description="Input frames for each output frame; 3 for most chain models."
    )
    frames_per_chunk: int | None = Field(
        None,
        ge=1,
        le=10**9,
        description="Compute in independent chunks of this many frames, as `nnet3-compute` does. "
        "Without it, an utterance is one chunk.",
    )
    extra_left_context: int = Field(
        0, ge=0, le=10_000, description="Extra frames before each chunk, for recurrent networks."
    )
    extra_right_context: int = Field(
        0, ge=0, le=10_000, description="Extra frames after each chunk, for bidirectional networks."
    )
    extra_left_context_initial: int = Field(
        -1, ge=-1, le=10_000, description="Extra frames before the first chunk; -1: as the rest."
    )
    extra_right_context_final: int = Field(
        -1, ge=-1, le=10_000, description="Extra frames after the last chunk; -1: as the rest."
    )
    online_ivector_period: int | None = Field(
        None,
        ge=1,
        le=10**9,
        description="Frames for each row of a (batch, rows, dim) `ivector`. Chunks then have "
        f"{_KALDI_FRAMES_PER_CHUNK} frames unless you say otherwise.",
    )
    looped: bool = Field(
        False, description="As in online decoding: one chunk, and each frame has its own i-vector."
    )
    pad_input: bool = Field(True, description="If false, give only the frames with full context.")
    xvector: bool = Field(
        False, description="One (batch, dim) output, unpadded, as `nnet3-xvector-compute` gives."
    )
    feature_transform: Path | None = Field(None, description="nnet1: a network to apply first.")
    no_softmax: bool = Field(False, description="Leave out a final softmax or log-softmax.")
    apply_log: bool = Field(False, description="Give the logarithm of the output.")
    use_priors: bool = Field(
        False, description="Give log-likelihoods: log posteriors minus the model's log priors."
    )
    class_frame_counts: Path | None = Field(
        None, description="nnet1: give log-likelihoods, with priors from this file of counts."
    )
    divide_by_priors: bool = Field(False, description="nnet2: divide by priors and renormalise.")

    @property
    def chunk(self) -> int | None:
        if self.looped:
            return None
        return self.frames_per_chunk or (self.online_ivector_period and _KALDI_FRAMES_PER_CHUNK)

    @model_validator(mode="after")
    def _check_choices(self) -> Self:
        if self.xvector and (self.chunk or self.frame_subsampling_factor > 1 or not self.pad_input):
            raise ValueError("xvector takes the whole utterance; leave out the other frame options")
        if self.no_softmax and (self.apply_log or self.divide_by_priors):
            raise ValueError("no_softmax leaves no probabilities for apply_log or divide_by_priors")
        if self.divide_by_priors and (self.use_priors or self.class_frame_counts):
            raise ValueError("divide_by_priors would apply the priors twice; choose one option")
        return self
