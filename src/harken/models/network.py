"""The part of a family's contract that needs PyTorch. `description.py` has the rest."""

import itertools
import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, ClassVar, Self

import numpy as np
import torch
from torch import Tensor, nn

from harken.collate import collate_frames
from harken.errors import ConfigError, DataError
from harken.models.description import ModelSpec
from harken.models.memory import check_memory, explain_out_of_memory
from harken.models.parts import Part
from harken.models.registry import dynamic_import
from harken.models.tensor_files import read_tensors
from harken.search import DecodeOptions
from harken.search.interfaces import Encoded
from harken.stopping import stop_if_asked

# Maps padded (batch, time, bins) features and lengths to (batch, time', width) frames and lengths.
Encode = Callable[[Tensor, Tensor], tuple[Tensor, Tensor]]


class _WithoutInitialisation(torch.overrides.TorchFunctionMode):
    """Skips `torch.nn.init`, which would import PyTorch's compiler for a meta tensor."""

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if getattr(func, "__module__", None) == "torch.nn.init":
            return kwargs["tensor"]
        return func(*args, **kwargs or {})


class Network(nn.Module):
    """A family's PyTorch module, which is built as `cls(spec)`.

    `forward` takes a batch's tensors and returns the losses by name. Each is a sum over the
    utterances, and training minimises the one called `loss`.

    Attributes:
        can_skip_init: whether its state dict has every tensor. It is then loaded without random
            initialisation, which for a large network saves seconds and half the memory.
        max_group_frames: the most feature frames to encode in one call on a CPU. With more, the
            activations would not fit in the processor's caches.
        batch_seconds, pads, cores: see `harken.recognizer.backend.Backend`.
    """

    can_skip_init: ClassVar[bool] = False
    max_group_frames: ClassVar[float] = math.inf
    batch_seconds: float = 120
    pads: bool = True
    cores: int = 1
    precision: str = "float32"

    # Loading and exporting

    @classmethod
    def empty(cls, spec: ModelSpec) -> Self:
        """Build the network on the meta device, where its weights have shapes but no values."""
        with torch.device("meta"), _WithoutInitialisation():
            return cls(spec)

    @classmethod
    def load(cls, spec: ModelSpec) -> Self:
        """Build the network with its stored weights. Every one must be present and fit."""
        if spec.is_exported:
            raise DataError(f"{spec.folder} is an export. Here, give the model that it came from.")
        with torch.random.fork_rng(devices=[]):
            network = cls.empty(spec) if cls.can_skip_init else cls(spec)
        path = spec.weights_file
        weights = spec.foreign.read(network) if spec.foreign else read_tensors(path)[0]
        expected = network.state_dict()
        for name in expected | weights:
            shape = list(weights[name].shape) if name in weights else "absent"
            wanted = list(expected[name].shape) if name in expected else "absent"
            if shape != wanted:
                raise DataError(
                    f"{path}: {name} is {shape}, but the configuration and tokenizer beside it "
                    f"call for {wanted}. Use the files of one model together."
                )
            # The sum is quicker, but may overflow.
            if not (weights[name].sum().isfinite() or weights[name].isfinite().all()):
                raise DataError(f"{path}: {name} holds NaN or infinity. Copy it again.")
        weights = {name: weights[name].to(expected[name].dtype) for name in weights}
        network.load_state_dict(weights, assign=cls.can_skip_init)
        return network

    @property
    def device(self) -> torch.device:
        return next(itertools.chain(self.parameters(), self.buffers(), [torch.empty(0)])).device

    @property
    def size(self) -> int:
        """The number of parameters."""
        return sum(parameter.numel() for parameter in self.parameters())

    def parts(self, spec: ModelSpec) -> Iterator[Part]:
        """Yield the parts that an export traces. Their random inputs use PyTorch's generator."""
        raise ConfigError(
            f"A {spec.family} model cannot be exported as a folder. docs/models.md lists those "
            "that can; of a Kaldi model, give the final.mdl."
        )

    # Decoding

    def prepare_to_decode(self, fuse_kernels: bool) -> None:
        """Rearrange the network for decoding alone, before its layers get their precision.

        With `fuse_kernels`, it may put in fused kernels for the CPU, which round differently.
        """

    def use_cores(self, count: int) -> None:
        torch.set_num_threads(count)

    def adapt(self, features: Iterable[np.ndarray]) -> Iterator[np.ndarray]:
        """Turn all of one speaker's (frames, bins) arrays, in order, into inputs for `encode`."""
        return iter(features)

    def encode(self, features: Sequence[np.ndarray], options: DecodeOptions) -> Encoded:
        """Run the encoder on (frames, bins) arrays, for a search."""
        raise NotImplementedError

    def encode_in_groups(
        self, features: Sequence[np.ndarray], encode: Encode
    ) -> tuple[Tensor, Tensor]:
        """Call `encode` on `max_group_frames` at a time, and join the results into one batch."""
        device = self.device
        max_frames = self.max_group_frames if device.type == "cpu" else math.inf
        groups = []
        while features:
            stop_if_asked()
            count = int(min(max(1, max_frames / max(1, len(features[0]))), len(features)))
            groups.append(encode(*pad_features(features[:count], device)))
            features = features[count:]
        if len(groups) == 1:
            return groups[0]
        frames = collate_frames([utterance for group, _ in groups for utterance in group])
        return frames, torch.cat([lengths for _, lengths in groups])

    # Streaming: by `step` and `encoded` if the description has a `streaming_state`, else by windows

    @torch.inference_mode()
    def step(
        self, features: np.ndarray, mask: np.ndarray, offset: int, state: Sequence[Any]
    ) -> tuple[np.ndarray, list[Any]]:
        """Encode one chunk of a stream. Return its (time', width) frames and the next state.

        Args:
            features: (time, bins), with a (time,) `mask` that is false on padding.
            offset: the number of encoder frames before the chunk.
        """
        inputs = (features[None], mask[None], np.array(offset), *state)
        encoder: Any = self.encoder
        frames, *state = encoder.step(*(torch.as_tensor(x, device=self.device) for x in inputs))
        return frames[0].cpu().numpy(), list(state)

    def encoded(self, frames: np.ndarray) -> Encoded:
        """Wrap (time, width) frames from `step` as a batch of one utterance, for a search."""
        raise NotImplementedError

    @property
    def context(self) -> tuple[int, int]:
        """The left and right context, in feature frames, that a window of a stream needs."""
        raise NotImplementedError

    # Training

    def learn_normalisation(self, features: Iterable[np.ndarray]) -> None:
        """Estimate the global mean and variance from the training set's (frames, bins) arrays."""
        raise NotImplementedError

    def choose_settings(self, features: Iterable[np.ndarray]) -> dict[str, Any]:
        """Return values for `auto` settings that a trained network can infer from features."""
        return {}

    def output_layers(self) -> list[nn.Module]:
        """Return the layers that give a score for each token."""
        raise NotImplementedError

    def frozen_layers(self, share: float) -> list[nn.Module]:
        """Return the layers that `train.freeze` fixes: the first, and this share of the blocks."""
        return []

    def wrap_frozen_layers(self, share: float, wrap: Callable[[Encode], Encode]) -> None:
        """Run `frozen_layers(share)` as one function without dropout, which `wrap` may cache.

        Only a family that `takes_adapters` needs this.
        """
        raise NotImplementedError

    def after_step(self, step: int) -> None:
        """Do what must follow each update of the weights, such as enforcing a constraint."""


def first_layers(encoder: nn.Module, share: float) -> list[nn.Module]:
    """Return an encoder's `subsampling` or `first` layer, and this share of its `blocks`."""
    layers = dict(encoder.named_children())
    blocks = list(layers["blocks"].children()) if "blocks" in layers else []
    first = [layers[name] for name in ("subsampling", "first") if name in layers]
    return [*first, *blocks[: int(share * len(blocks))]]


def build_network(spec: ModelSpec) -> Network:
    return dynamic_import(spec.description.network)(spec)


def choose_device(name: str | torch.device | None) -> torch.device:
    """None and `auto` mean CUDA if there is one, else the CPU."""
    if name in (None, "auto"):
        return torch.device("cuda" if torch.cuda.is_available() else "cpu")
    known = ["cpu", *(f"cuda:{index}" for index in range(torch.cuda.device_count()))]
    if str(name) not in known and f"{name}:0" not in known:
        raise ConfigError(f"PyTorch has no device {str(name)!r} here. Use {' or '.join(known)}.")
    return torch.device(str(name))


def load_network(spec: ModelSpec, device: str | torch.device | None) -> Network:
    """Load a stored model's network as it was trained, in evaluation mode."""
    target = choose_device(device)
    check_memory(spec.weights_file)
    with explain_out_of_memory("load the model"):
        return dynamic_import(spec.description.network).load(spec).to(target).eval()


def pad_features(features: Sequence[np.ndarray], device: torch.device) -> tuple[Tensor, Tensor]:
    """Pad (frames, bins) arrays into a (batch, time, bins) tensor; also return their lengths."""
    padded = collate_frames([torch.tensor(frames, dtype=torch.float32) for frames in features])
    return padded.to(device), torch.tensor([len(frames) for frames in features], device=device)
