"""Low-rank adapters (Hu and others, 2021): a small update for each large layer of an encoder."""

import torch
from torch import Tensor, nn
from torch.nn import functional

from harken.models.network import Network


class _Update(nn.Module):
    def __init__(self, layer: nn.Linear, rank: int) -> None:
        super().__init__()
        self.down = nn.Linear(layer.in_features, rank, bias=False)
        self.up = nn.Linear(rank, layer.out_features, bias=False)
        nn.init.zeros_(self.up.weight)
        # Layers differ widely in size, and one learning rate has to suit them all.
        self._gain = float(layer.weight.norm(dim=1).mean())

    def forward(self, inputs: Tensor) -> Tensor:
        return self.up(self.down(inputs) * self._gain)

    @torch.no_grad()
    def weight(self) -> Tensor:
        return self.up.weight @ self.down.weight * self._gain


class _FrozenLinear(nn.Module):
    """Its weights are cast once, where autocast would do so at each call."""

    def __init__(self, layer: nn.Linear, dtype: torch.dtype, update: _Update | None) -> None:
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
    """All that a run trains and saves. They go into the network's layers that are not frozen."""

    def __init__(self, network: Network, rank: int, dtype: torch.dtype) -> None:
        super().__init__()
        self._names, self.updates = [], nn.ModuleList()
        learning = {each for each in network.parameters() if each.requires_grad}
        network.requires_grad_(False)
        for name, layer in list(network.get_submodule("encoder").named_modules(prefix="encoder")):
            if not isinstance(layer, nn.Linear):
                continue
            update = None
            if layer.weight in learning and layer.bias is not None:  # so not that of positions
                self.updates.append(update := _Update(layer, rank).to(layer.weight.device))
                self._names.append(f"{name}.weight")
            network.set_submodule(name, _FrozenLinear(layer, dtype, update))

    @staticmethod
    def scaled(weights: dict[str, Tensor], share: float) -> dict[str, Tensor]:
        """Part of the way from the first model, which forgets less (Wortsman and others, 2022)."""
        return {name: own * share if ".up." in name else own for name, own in weights.items()}

    def add_to(self, first: dict[str, Tensor]) -> None:
        """Makes the first model's weights those of an ordinary adapted one, in place."""
        for name, update in zip(self._names, self.updates, strict=True):
            first[name] += update.weight().cpu()  # type: ignore[operator]
