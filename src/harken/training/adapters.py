"""Low-rank adapters (LoRA; Hu et al., 2021), and a cache of the frozen layers' outputs."""

import contextlib
from pathlib import Path

import safetensors.torch
import torch
import xxhash
from torch import Tensor, nn
from torch.nn import functional

from harken.collate import collate_frames
from harken.models.network import Encode, Network


class _LowRankUpdate(nn.Module):
    def __init__(self, layer: nn.Linear, rank: int) -> None:
        super().__init__()
        self.down = nn.Linear(layer.in_features, rank, bias=False)
        self.up = nn.Linear(rank, layer.out_features, bias=False)
        nn.init.zeros_(self.up.weight)
        # The layers' weights differ widely in scale, and one learning rate has to suit them all.
        self._gain = float(layer.weight.norm(dim=1).mean())

    def forward(self, inputs: Tensor) -> Tensor:
        return self.up(self.down(inputs) * self._gain)

    @torch.no_grad()
    def weight(self) -> Tensor:
        return self.up.weight @ self.down.weight * self._gain


class _FrozenLinear(nn.Module):
    """A frozen layer whose weights are cast once, where autocast would cast them at each call."""

    def __init__(self, layer: nn.Linear, dtype: torch.dtype, update: _LowRankUpdate | None) -> None:
        super().__init__()
        self.weight, self.update = layer.weight.detach().to(dtype), update
        self.bias = None if layer.bias is None else layer.bias.detach().to(dtype)

    def forward(self, inputs: Tensor) -> Tensor:
        inputs = inputs.to(self.weight.dtype)
        with torch.autocast(inputs.device.type, inputs.dtype, inputs.dtype != torch.float32):
            outputs = functional.linear(inputs, self.weight, self.bias)
            outputs = outputs.add_(self.update(inputs)) if self.update else outputs
        return outputs if torch.is_autocast_enabled(inputs.device.type) else outputs.float()


class Adapters(nn.Module):
    """The updates of the encoder's unfrozen linear layers: all that a run trains and saves."""

    def __init__(self, network: Network, rank: int, dtype: torch.dtype) -> None:
        super().__init__()
        self._names, self.updates = [], nn.ModuleList()
        trainable = {each for each in network.parameters() if each.requires_grad}
        network.requires_grad_(False)
        for name, layer in list(network.get_submodule("encoder").named_modules(prefix="encoder")):
            if not isinstance(layer, nn.Linear):
                continue
            update = None
            # The projection of positions, which has no bias, gets no adapter.
            if layer.weight in trainable and layer.bias is not None:
                update = _LowRankUpdate(layer, rank).to(layer.weight.device)
                self.updates.append(update)
                self._names.append(f"{name}.weight")
            network.set_submodule(name, _FrozenLinear(layer, dtype, update))

    @staticmethod
    def scaled(weights: dict[str, Tensor], share: float) -> dict[str, Tensor]:
        """Interpolate towards the initial model, which forgets less (Wortsman et al., 2022)."""
        return {key: value * share if ".up." in key else value for key, value in weights.items()}

    def add_to(self, base_weights: dict[str, Tensor]) -> None:
        """Merge the updates into the weights of the initial model, in place."""
        for name, update in zip(self._names, self.updates, strict=True):
            base_weights[name] += update.weight().cpu()  # type: ignore[operator]


class FrozenOutputs:
    """Wraps `encode` with a disk cache in bfloat16, keyed by the hash of the features."""

    def __init__(self, folder: Path, encode: Encode) -> None:
        self._folder, self._encode = folder, encode

    def __call__(self, features: Tensor, lengths: Tensor) -> tuple[Tensor, Tensor]:
        """Encode (batch, time, bins) as (batch, time', width), and return its lengths too."""
        paths = [self._path(feat[:n]) for feat, n in zip(features.cpu(), lengths, strict=True)]
        cache = {path: frames for path in paths if (frames := _read_frames(path)) is not None}
        if misses := [row for row, path in enumerate(paths) if path not in cache]:
            outputs = self._encode(features[misses, : lengths[misses].max()], lengths[misses])
            for row, frames, count in zip(misses, *outputs, strict=True):
                cache[paths[row]] = frames[:count].bfloat16().cpu()
                data = safetensors.torch.save({"frames": cache[paths[row]]})
                with contextlib.suppress(OSError):  # on a full disk it is computed each time
                    self._folder.mkdir(exist_ok=True)
                    paths[row].write_bytes(data)
        counts = lengths.new_tensor([len(cache[path]) for path in paths])
        return collate_frames([cache[path].float() for path in paths]).to(features.device), counts

    def _path(self, features: Tensor) -> Path:
        return self._folder / xxhash.xxh3_128_hexdigest(features.contiguous().numpy().data)


def _read_frames(path: Path) -> Tensor | None:
    try:
        return safetensors.torch.load(path.read_bytes())["frames"]
    except (OSError, safetensors.SafetensorError):  # not yet there, or cut short
        return None
