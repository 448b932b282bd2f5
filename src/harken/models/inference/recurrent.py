"""An LSTM for a search, which gives it one token at a time."""

import torch
from torch import Tensor, nn

from harken.models.inference.linear import linear_from_weight


class StepwiseLstm(nn.Module):
    """Uses linear layers, which take any precision. PyTorch's LSTM repacks weights at each call."""

    def __init__(self, lstm: nn.LSTM) -> None:
        super().__init__()
        self._width, self.layers = lstm.hidden_size, nn.ModuleList()
        for from_input, from_state, *biases in lstm.all_weights:
            if from_input.is_meta:  # arithmetic on it would import PyTorch's compiler
                weight = from_input.new_empty(len(from_input), lstm.input_size + self._width)
                self.layers.append(linear_from_weight(weight, biases[0]))
            else:
                weight = torch.cat([from_input, from_state], 1)
                self.layers.append(linear_from_weight(weight, biases[0] + biases[1]))

    def forward(
        self, inputs: Tensor, state: tuple[Tensor, Tensor] | None
    ) -> tuple[Tensor, tuple[Tensor, Tensor]]:
        """Run one step on (rows, 1, width). Both halves of the state are (layers, rows, width)."""
        zeros = inputs.new_zeros(2, len(self.layers), len(inputs), self._width)
        hidden, hiddens, cells = inputs[:, 0], [], []
        for layer, previous, cell in zip(self.layers, *(state or zeros), strict=True):
            gates = layer(torch.cat([hidden, previous], 1))
            input_gate, forget_gate, candidate, output_gate = gates.chunk(4, 1)
            cells.append(forget_gate.sigmoid() * cell + input_gate.sigmoid() * candidate.tanh())
            hidden = output_gate.sigmoid() * cells[-1].tanh()
            hiddens.append(hidden)
        return hidden[:, None], (torch.stack(hiddens), torch.stack(cells))
