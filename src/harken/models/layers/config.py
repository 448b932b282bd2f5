"""The shapes of the shared encoders and decoder. The defaults are those of published models."""

from typing import ClassVar, Literal, Self, TypeVar

from pydantic import Field, NonNegativeInt, PositiveFloat, PositiveInt, model_validator

from harken.settings import Settings

Count = TypeVar("Count")  # an int, or an array or tensor of them
# For each factor, the kernel and the stride in time of the convolutions after the first.
_LATER_CONVOLUTIONS = {2: ((3, 1),), 4: ((3, 2),), 6: ((5, 3),), 8: ((3, 2), (3, 2))}

# The columns that `key` positions add to a head's keys. One would do; a GPU wants a multiple of 8.
POSITION_COLUMNS = 8


class SubsamplingConfig(Settings):
    """Convolutions that lower the frame rate. The first is 3x3, and halves it."""

    factor: Literal[2, 4, 6, 8] = Field(4, description="Feature frames for each encoder frame.")
    channels: PositiveInt | None = Field(None, description="Filters; null means the encoder width.")
    padded: bool = Field(
        False, description="Pad both ends, so that short clips lose no frames. WeNet does not."
    )

    @property
    def convolutions(self) -> tuple[tuple[int, int], ...]:
        """The kernel size and time stride of each layer. Across bins, the stride is at least 2."""
        return (3, 2), *_LATER_CONVOLUTIONS[self.factor]

    @property
    def context(self) -> int:
        """The feature frames that one subsampled frame sees, which is also the fewest bins."""
        frames = 1
        for kernel, stride in reversed(self.convolutions):
            frames = (frames - 1) * stride + kernel
        return frames

    @property
    def padding(self) -> tuple[int, int]:
        """The number of frames that are added before the first frame and after the last."""
        return (self.context - self.factor, self.factor - 1) if self.padded else (0, 0)

    def output_frames(self, frames: Count) -> Count:
        """Return the encoder frames for so many feature frames; 0 or less if there are too few."""
        extra = sum(self.padding) - self.context
        return (frames + extra) // self.factor + 1  # type: ignore[operator, return-value]


class EncoderConfig(Settings):
    """A stack of Conformer or Transformer blocks."""

    kind: Literal["conformer", "transformer"] = Field("conformer", description="The type of block.")
    width: PositiveInt = Field(256, description="The size of an encoder frame.")
    heads: PositiveInt = Field(4, description="Attention heads.")
    feed_forward: PositiveInt = Field(2048, description="Hidden units of a feed-forward layer.")
    blocks: PositiveInt = Field(12, description="Blocks in the stack.")
    dropout: float = Field(0.1, ge=0, lt=1, description="Dropout rate.")
    norm_epsilon: PositiveFloat = Field(1e-5, description="The epsilon of the layer norms.")
    positions: Literal["absolute", "key", "rotary"] = Field(
        "key", description="The positional encoding: WeNet's `abs_pos` or `rel_pos`, or rotary."
    )
    feature_floor: float | None = Field(
        None,
        description="Lower features are raised to this, so that digital silence is no outlier.",
    )
    subsampling: SubsamplingConfig = SubsamplingConfig()
    conv_kernel: PositiveInt = Field(15, description="Frames that the convolution spans.")
    conv_norm: Literal["layer", "batch"] = Field("layer", description="The convolution's norm.")
    causal: bool = Field(True, description="If true, the convolution sees no later frames.")
    dynamic_chunks: bool = Field(
        True, description="Train half of the batches on chunks of 1 to 25 frames."
    )
    dynamic_left_chunks: bool = Field(
        False, description="Also limit, at random, how many earlier chunks those batches see."
    )

    @model_validator(mode="after")
    def _check_shapes(self) -> Self:
        if self.width % (2 * self.heads):
            raise ValueError(f"width ({self.width}) must divide by twice the heads ({self.heads})")
        if self.kind == "conformer" and not self.causal and self.conv_kernel % 2 == 0:
            raise ValueError("conv_kernel must be odd unless causal is true")
        return self


class RecurrentConfig(Settings):
    """Recurrent layers. The defaults are those of PaddleSpeech's model for LibriSpeech."""

    kind: Literal["lstm", "gru"] = Field("lstm", description="The recurrent layers' type.")
    width: PositiveInt = Field(1024, description="Units of a layer, in each direction.")
    layers: PositiveInt = Field(5, description="Recurrent layers, each with a layer norm.")
    bidirectional: bool = Field(True, description="Also run backwards, which rules out streaming.")
    dense: tuple[PositiveInt, ...] = Field((), description="The sizes of the final ReLU layers.")
    dropout: float = Field(0, ge=0, lt=1, description="Dropout rate.")
    feature_floor: float | None = Field(None, description="Lower features are raised to this.")
    subsampling: SubsamplingConfig = SubsamplingConfig(channels=32)


class TdnnfConfig(Settings):
    """A factorised time-delay network. Each block sees one of its own frames to each side."""

    factor: ClassVar[int] = 3

    width: PositiveInt = Field(1536, description="The size of a hidden frame.")
    bottleneck: PositiveInt = Field(160, description="The size of a block's linear bottleneck.")
    first_context: int = Field(
        1, ge=1, le=50, description="Frames that the first layer sees to each side."
    )
    early_blocks: NonNegativeInt = Field(
        3, description="Blocks at the full frame rate, before subsampling by 3."
    )
    blocks: PositiveInt = Field(13, description="Blocks at a third of the frame rate.")
    dropout: float = Field(0.1, ge=0, lt=1, description="Dropout rate.")
    feature_floor: float | None = Field(None, description="Lower features are raised to this.")
    subtract_mean: bool = Field(False, description="Subtract each utterance's mean features.")

    @property
    def context(self) -> int:
        """The feature frames that a frame sees to each side."""
        return self.first_context + self.early_blocks + self.factor * self.blocks

    def output_frames(self, frames: Count) -> Count:
        return (frames + self.factor - 1) // self.factor  # type: ignore[operator, return-value]


class DecoderConfig(Settings):
    """Attention decoders, as wide as the encoder."""

    heads: PositiveInt = Field(4, description="Attention heads.")
    feed_forward: PositiveInt = Field(2048, description="Hidden units of a feed-forward layer.")
    blocks: PositiveInt = Field(3, description="Blocks of the left-to-right decoder.")
    reverse_blocks: int = Field(
        3, ge=0, description="Blocks of the right-to-left decoder; 0 gives U2 in place of U2++."
    )
    dropout: float = Field(0.1, ge=0, lt=1, description="Dropout rate.")
    norm_epsilon: PositiveFloat = Field(1e-5, description="The epsilon of the layer norms.")
    frame_positions: bool = Field(
        False, description="Add sinusoidal positions to the encoder's output; for a rotary encoder."
    )


class PredictorConfig(Settings):
    kind: Literal["stateless", "lstm"] = Field(
        "stateless", description="`stateless` sees only the last `context` tokens."
    )
    width: PositiveInt = Field(256, description="The size of a token's embedding.")
    context: PositiveInt = Field(2, description="Tokens that a stateless predictor sees.")
    layers: PositiveInt = Field(1, description="Layers of an LSTM predictor.")
    dropout: float = Field(0.1, ge=0, lt=1, description="Dropout rate.")
