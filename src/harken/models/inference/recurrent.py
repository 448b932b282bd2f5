"""An LSTM as a search steps it."""

import torch
from torch import Tensor, nn

from harken.models.inference.linear import linear_of


class SteppedLstm(nn.Module):
    """Its products are linear layers, which take any precision. PyTorch's repacks at each call."""

    def __init__(self, lstm: nn.LSTM) -> None:
        super().__init__()
        self._width, self.layers = lstm.hidden_size, nn.ModuleList()
        for from_input, from_state, *biases in lstm.all_weights:
            if from_input.is_meta:  # arithmetic on it would import PyTorch's compiler
                weight = from_input.new_empty(len(from_input), lstm.input_size + self._width)
                self.layers.append(linear_of(weight, biases[0]))
            else:
                weight = torch.cat([from_input, from_state], 1)
                self.layers.append(linear_of(weight, biases[0] + biases[1]))

    def forward(
        self, inputs: Tensor, state: tuple[Tensor, Tensor] | None
    ) -> tuple[Tensor, tuple[Tensor, Tensor]]:
        """(rows, 1, width) to the same. Both halves of the state are (layers, rows, width)."""
        zeros = inputs.new_zeros(2, len(self.layers), len(inputs), self._width)
        hidden, hiddens, cells = inputs[:, 0], [], []
        for layer, earlier, cell in zip(self.layers, *(state or zeros), strict=True):
            taken, kept, new, shown = layer(torch.cat([hidden, earlier], 1)).chunk(4, 1)
            cells.append(kept.sigmoid() * cell + taken.sigmoid() * new.tanh())
            hiddens.append(hidden := shown.sigmoid() * cells[-1].tanh())
        return hidden[:, None], (torch.stack(hiddens), torch.stack(cells))
