from typing import Any, cast

from torch import Tensor, nn
from torch.nn import functional

from harken.models.description import ModelSpec
from harken.models.layers.decoder import teacher_forcing
from harken.models.layers.feed_forward import Dropout
from harken.models.layers.recurrent import run_recurrent
from harken.models.lm.description import LanguageModelDescription
from harken.models.network import Network


class LanguageModelNetwork(Network):
    def __init__(self, spec: ModelSpec) -> None:
        super().__init__()
        config, tokens = cast(LanguageModelDescription, spec.description), len(spec.tokenizer)
        self.end_id = spec.tokenizer.end_id
        self.embedding, self.dropout = nn.Embedding(tokens, config.width), Dropout(config.dropout)
        between = config.dropout if config.layers > 1 else 0
        self.lstm = nn.LSTM(
            config.width, config.width, config.layers, batch_first=True, dropout=between
        )
        self.output = nn.Linear(config.width, tokens)

    def output_layers(self) -> list[nn.Module]:
        return [self.output]

    def predict(self, tokens: Tensor, state: Any = None) -> tuple[Tensor, Any]:
        """Map (batch, length) tokens to (batch, length, tokens) next-token logits and a state."""
        hidden, state = run_recurrent(self.lstm, self.dropout(self.embedding(tokens)), state)
        return self.output(self.dropout(hidden)), state

    def forward(self, labels: Tensor) -> dict[str, Tensor]:
        """Return the loss of (batch, length) sentences, padded with -1, and of their ends."""
        inputs, targets = teacher_forcing(labels, self.end_id)
        logits = self.predict(inputs)[0].float().flatten(0, 1)
        loss = functional.cross_entropy(logits, targets.flatten(), ignore_index=-1, reduction="sum")
        return {"loss": loss}
