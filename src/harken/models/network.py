"""What every family's PyTorch network offers, and its weights on disk."""

import contextlib
import itertools
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any, ClassVar, Self

import numpy as np
import safetensors.torch
import torch
from torch import Tensor, nn

from harken import files
from harken.collate import collate_frames
from harken.errors import ConfigError, DataError
from harken.models import products
from harken.models.folder import ModelSpec, open_tensors
from harken.models.memory import check_room, naming_shortage
from harken.models.parts import Part
from harken.models.registry import dynamic_import
from harken.search import DecodeOptions
from harken.search.interfaces import Encoded


class Network(nn.Module):
    """Built as `cls(spec)`. `forward` takes a batch's tensors and gives named losses.

    Each is a sum over the utterances, and the one called `loss` is minimised.

    Attributes:
        is_all_weights: its file holds every tensor that it has. It is then loaded without first
            making random ones, which for a large network saves seconds and half the memory.
    """

    is_all_weights: ClassVar[bool] = False

    @classmethod
    def load(cls, spec: ModelSpec) -> Self:
        """With the weights of the spec's folder. Nothing loads in part."""
        if spec.is_exported:
            raise DataError(f"{spec.folder} is an export. Here, give the model that it came from.")
        empty = torch.device("meta") if cls.is_all_weights else contextlib.nullcontext()
        with torch.random.fork_rng(devices=[]), empty:
            network = cls(spec)
        path = spec.weights_file
        weights = spec.foreign.read(network) if spec.foreign else read_tensors(path)[0]
        expected = network.state_dict()
        for name in expected | weights:
            found, wanted = (
                list(d[name].shape) if name in d else "absent" for d in (weights, expected)
            )
            if found != wanted:
                raise DataError(
                    f"{path}: {name} is {found}, but the configuration and tokenizer beside it "
                    f"call for {wanted}. Use the files of one model together."
                )
            # The sum is quicker, but may overflow.
            if not (weights[name].sum().isfinite() or weights[name].isfinite().all()):
                raise DataError(f"{path}: {name} holds NaN or infinity. Copy it again.")
        weights = {name: weights[name].to(expected[name].dtype) for name in weights}
        network.load_state_dict(weights, assign=cls.is_all_weights)
        return network

    @property
    def device(self) -> torch.device:
        return next(itertools.chain(self.parameters(), self.buffers(), [torch.empty(0)])).device

    @property
    def size(self) -> int:
        """The number of parameters."""
        return sum(parameter.numel() for parameter in self.parameters())

    def learn_normalisation(self, features: Iterable[np.ndarray]) -> None:
        """Take the global mean and variance from (frames, bins) arrays."""
        raise NotImplementedError

    def output_layers(self) -> list[nn.Module]:
        """The layers that give a score for each token."""
        raise NotImplementedError

    def frozen_layers(self, share: float) -> list[nn.Module]:
        """What `train.freeze` keeps as it is: the first layers, and this share of the blocks."""
        return []

    def choose(self, features: Iterable[np.ndarray]) -> dict[str, Any]:
        """Values for `auto` keys that a trained network can tell from (frames, bins) arrays."""
        return {}

    def after_step(self, step: int) -> None:
        """Is called after each update of the weights, with its number."""

    def adapt(self, features: Iterable[np.ndarray]) -> Iterator[np.ndarray]:
        """What `encode` takes, from all the (frames, bins) arrays of one speaker, in order."""
        return iter(features)

    def parts(self, spec: ModelSpec) -> Iterator[Part]:
        """What an export traces. Random inputs come from PyTorch's generator."""
        raise ConfigError(
            f"A {spec.family} model cannot be exported as a folder. docs/using.md lists those that "
            "can; of a Kaldi model, give the final.mdl."
        )

    def encode(self, features: Sequence[np.ndarray], options: DecodeOptions) -> Encoded:
        """Run the encoder on (frames, bins) arrays, for a search."""
        raise NotImplementedError

    @torch.inference_mode()
    def step(
        self, features: np.ndarray, real: np.ndarray, offset: int, state: Sequence[Any]
    ) -> tuple[np.ndarray, list[Any]]:
        """One chunk of a stream, for a family with a `Stepping`: (time, width), and the next state.

        Args:
            features: (time, bins), with (time,) `real`, which is false on padding.
            offset: the encoder frames before it.
        """
        given = (features[None], real[None], np.array(offset), *state)
        encoder: Any = self.encoder
        frames, *state = encoder.step(
            *(torch.as_tensor(each, device=self.device) for each in given)
        )
        return frames[0].cpu().numpy(), list(state)

    def encoded(self, frames: np.ndarray) -> Encoded:
        """Those frames, of one utterance, for a search."""
        raise NotImplementedError

    @property
    def context(self) -> tuple[int, int]:
        """Without a `Stepping`: the features that a frame needs before it and after it."""
        raise NotImplementedError


def first_layers(encoder: nn.Module, share: float) -> list[nn.Module]:
    """Its `subsampling` or `first`, and this share of its `blocks`."""
    layers = dict(encoder.named_children())
    blocks = list(layers["blocks"].children()) if "blocks" in layers else []
    first = [layers[name] for name in ("subsampling", "first") if name in layers]
    return [*first, *blocks[: int(share * len(blocks))]]


def build_network(spec: ModelSpec) -> Network:
    make: Callable[[ModelSpec], Network] = dynamic_import(spec.description.network)
    return make(spec)


def choose_device(name: str | torch.device | None) -> torch.device:
    """None and `auto` mean CUDA if there is one, else the CPU."""
    if name in (None, "auto"):
        return torch.device("cuda" if torch.cuda.is_available() else "cpu")
    known = ["cpu", *(f"cuda:{index}" for index in range(torch.cuda.device_count()))]
    if str(name) not in known and f"{name}:0" not in known:
        raise ConfigError(f"PyTorch has no device {str(name)!r} here. Use {' or '.join(known)}.")
    return torch.device(str(name))


def write_tensors(
    path: Path, tensors: dict[str, Tensor], notes: dict[str, str] | None = None
) -> None:
    plain = {name: tensor.detach().cpu().contiguous() for name, tensor in tensors.items()}
    files.write_bytes(path, safetensors.torch.save(plain, notes))


def read_tensors(path: Path) -> tuple[dict[str, Tensor], dict[str, str]]:
    """The tensors and the notes of a safetensors file."""
    with open_tensors(path, "pt") as stored:
        names = stored.keys()
        return {name: stored.get_tensor(name).clone() for name in names}, stored.metadata() or {}


def load_network(spec: ModelSpec, device: str | torch.device | None) -> Network:
    """The network of a stored model, ready to decode."""
    target, kind = choose_device(device), dynamic_import(spec.description.network)
    check_room(spec.weights_file)
    with naming_shortage("load the model"):
        network: Network = kind.load(spec)
        products.use_for(network)
        return network.to(target).eval()


def pad_features(features: Sequence[np.ndarray], device: torch.device) -> tuple[Tensor, Tensor]:
    """(frames, bins) arrays as (batch, time, bins), and their lengths."""
    padded = collate_frames([torch.tensor(frames, dtype=torch.float32) for frames in features])
    return padded.to(device), torch.tensor([len(frames) for frames in features], device=device)
