"""What every family's PyTorch network offers, and its weights on disk."""

import itertools
import json
import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any, ClassVar, Self

import numpy as np
import torch
from torch import Tensor, nn

from harken import files
from harken.collate import collate_frames
from harken.errors import ConfigError, DataError
from harken.models.description import ModelSpec
from harken.models.folder import open_tensors
from harken.models.memory import check_room, naming_shortage
from harken.models.parts import Part
from harken.models.registry import dynamic_import
from harken.search import DecodeOptions
from harken.search.interfaces import Encoded
from harken.stopping import stop_if_asked

_STORED_TYPES = {"bfloat16": "BF16", "uint8": "U8", "bool": "BOOL"}
_STORED_TYPES |= {
    f"{kind}{bits}": f"{kind[0].upper()}{bits}"
    for kind in ("float", "int")
    for bits in (8, 16, 32, 64)
}

# Padded (batch, time, bins) and its lengths, to (batch, time', width) and its lengths.
Encode = Callable[[Tensor, Tensor], tuple[Tensor, Tensor]]


class _WithoutInitialisation(torch.overrides.TorchFunctionMode):
    """Drawing values for a tensor that has none would import PyTorch's compiler."""

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if getattr(func, "__module__", None) == "torch.nn.init":
            return kwargs["tensor"]
        return func(*args, **kwargs or {})


class Network(nn.Module):
    """Built as `cls(spec)`. `forward` takes a batch's tensors and gives named losses.

    Each is a sum over the utterances, and the one called `loss` is minimised.

    Attributes:
        is_all_weights: its file holds every tensor that it has. It is then loaded without first
            making random ones, which for a large network saves seconds and half the memory.
        frames_at_once: of features. More would push its layers' values out of a CPU's caches.
        batch_seconds, pads, cores: see `harken.recognizer.backend.Backend`.
    """

    is_all_weights: ClassVar[bool] = False
    frames_at_once: ClassVar[float] = math.inf
    batch_seconds: float = 120
    pads: bool = True
    cores: int = 1
    precision: str = "float32"

    @classmethod
    def empty(cls, spec: ModelSpec) -> Self:
        """With the shapes of its weights, and no values."""
        with torch.device("meta"), _WithoutInitialisation():
            return cls(spec)

    @classmethod
    def load(cls, spec: ModelSpec) -> Self:
        """With the weights of the spec's folder. Nothing loads in part."""
        if spec.is_exported:
            raise DataError(f"{spec.folder} is an export. Here, give the model that it came from.")
        with torch.random.fork_rng(devices=[]):
            network = cls.empty(spec) if cls.is_all_weights else cls(spec)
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

    def set_apart(self, share: float, wrap: Callable[[Encode], Encode]) -> None:
        """Run those layers as one function, without dropout, through what `wrap` makes of it.

        Only a family that `takes_adapters` needs this.
        """
        raise NotImplementedError

    def choose(self, features: Iterable[np.ndarray]) -> dict[str, Any]:
        """Values for `auto` keys that a trained network can tell from (frames, bins) arrays."""
        return {}

    def after_step(self, step: int) -> None:
        """Is called after each update of the weights, with its number."""

    def prepare_to_decode(self, fuses: bool) -> None:
        """Is called before its layers get their precision. It need not train or export after.

        Args:
            fuses: whether it may put in kernels for the CPU, which round differently.
        """

    def use_cores(self, count: int) -> None:
        torch.set_num_threads(count)

    def in_groups(self, features: Sequence[np.ndarray], encode: Encode) -> tuple[Tensor, Tensor]:
        """What `encode` gives for them all: padded (batch, time, width), and its lengths."""
        device, found = self.device, []
        while features:
            stop_if_asked()
            fitting = self.frames_at_once / len(features[0]) if device.type == "cpu" else math.inf
            count = int(min(max(1, fitting), len(features)))
            found.append(encode(*pad_features(features[:count], device)))
            features = features[count:]
        if len(found) == 1:
            return found[0]
        frames = collate_frames([own for group, _ in found for own in group])
        return frames, torch.cat([lengths for _, lengths in found])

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
    """As safetensors, a tensor at a time. The library would hold two more copies of them all."""
    header: dict[str, Any] = {"__metadata__": notes} if notes else {}
    names, end = sorted(tensors, key=lambda name: (-tensors[name].element_size(), name)), 0
    for name in names:
        tensor, start, end = tensors[name], end, end + tensors[name].nbytes
        kind = _STORED_TYPES[str(tensor.dtype).removeprefix("torch.")]
        header[name] = {"dtype": kind, "shape": list(tensor.shape), "data_offsets": [start, end]}
    text = json.dumps(header).encode()
    text += b" " * (-len(text) % 8)
    with files.atomic_write(path) as stream:
        stream.write(len(text).to_bytes(8, "little") + text)
        for name in names:
            stream.write(
                tensors[name].detach().cpu().contiguous().reshape(-1).view(torch.uint8).numpy().data
            )


def read_tensors(path: Path) -> tuple[dict[str, Tensor], dict[str, str]]:
    """The tensors and the notes of a safetensors file."""
    with open_tensors(path, "pt") as stored:
        names = stored.keys()
        return {name: stored.get_tensor(name).clone() for name in names}, stored.metadata() or {}


def load_network(spec: ModelSpec, device: str | torch.device | None) -> Network:
    """The network of a stored model, as it was trained."""
    target, kind = choose_device(device), dynamic_import(spec.description.network)
    check_room(spec.weights_file)
    with naming_shortage("load the model"):
        network: Network = kind.load(spec)
        return network.to(target).eval()


def pad_features(features: Sequence[np.ndarray], device: torch.device) -> tuple[Tensor, Tensor]:
    """(frames, bins) arrays as (batch, time, bins), and their lengths."""
    padded = collate_frames([torch.tensor(frames, dtype=torch.float32) for frames in features])
    return padded.to(device), torch.tensor([len(frames) for frames in features], device=device)
