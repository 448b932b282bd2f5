"""A network's parts as modules of tensors alone, each with the inputs to trace and to check it."""

from collections.abc import Callable, Iterator, Mapping
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from harken.errors import ConfigError
from harken.export.onnx_files import Inputs
from harken.losses.transducer import joint_logits
from harken.models.description import Stepping
from harken.models.folder import ModelSpec
from harken.models.layers.encoder import Encoder
from harken.recognizer import onnx_backend as names

_CHUNKS = (names.NO_LIMIT, 4, 1, 16)


class Part(NamedTuple):
    """`inputs` gives the example to trace for 0, and other sizes for 1 to 3."""

    name: str
    module: nn.Module
    inputs: Callable[[int], Inputs]
    free_axes: Mapping[str, Mapping[int, str]]
    outputs: list[str]


class _Calling(nn.Module):
    def __init__(self, network: nn.Module, function: Callable[..., Any]) -> None:
        super().__init__()
        self.network, self._function = network, function

    def forward(self, **inputs: Tensor) -> Any:
        return self._function(*inputs.values())


def parts_of(network: Any, spec: ModelSpec) -> Iterator[Part]:
    """Random inputs come from PyTorch's generator."""
    description, normalisation = spec.description, network.encoder.normalisation
    attends = isinstance(network.encoder, Encoder)  # chunks change nothing in the others
    fewest = next(count for count in range(1, 100) if description.output_frames(count) > 0)

    def features(batch: int, time: int) -> Tensor:
        noise = torch.randn(batch, time, spec.features.size)
        return noise / normalisation.inverse_deviation + normalisation.mean

    def utterances(trial: int) -> Inputs:
        batch, more = [(2, 107), (1, 0), (3, 61), (4, 233)][trial]
        lengths = fewest + more - torch.arange(batch) * (more // batch)
        limits = {"chunk": _CHUNKS[trial], "left_chunks": 2 if trial == 2 else names.NO_LIMIT}
        given = {"features": features(batch, fewest + more), "lengths": lengths}
        return given | {name: torch.tensor(value) for name, value in limits.items()}

    def encoded(trial: int) -> tuple[Tensor, Tensor]:
        given = utterances(trial)
        return network.encoder(given["features"], given["lengths"])

    def encode(features: Tensor, lengths: Tensor, *limits: Tensor) -> Any:
        return network.encoder(features, lengths, *limits * attends)

    free: Any = {"features": {0: "batch", 1: "time"}, "lengths": {0: "batch"}}
    yield Part(
        names.ENCODER, _Calling(network, encode), utterances, free, ["frames", "frame_counts"]
    )
    frame_axes = {"frames": {0: "batch", 1: "time"}}
    if getattr(network, "ctc", True) is not None:
        head = _Calling(network, network.scores)
        yield Part(names.HEAD, head, lambda n: {"frames": encoded(n)[0]}, frame_axes, ["scores"])
    for name in (names.DECODER, names.REVERSE_DECODER):
        if decoder := getattr(network, name, None):
            yield _decoder(name, decoder, encoded, len(spec.tokenizer))
    if hasattr(network, "predictor"):
        yield from _transducer(network, encoded, len(spec.tokenizer))
    try:
        if stepping := description.stepping():
            yield _step(network.encoder, stepping, features)
    except ConfigError:  # it does not stream
        return


def _step(encoder: Any, stepping: Stepping, features: Callable[[int, int], Tensor]) -> Part:
    states = [f"state_{number}" for number in range(len(stepping.shapes))]

    def inputs(trial: int) -> Inputs:
        count, past = [(5, 7), (1, 0), (16, 64), (3, 10)][trial]
        time = (count - 1) * stepping.subsampling.factor + stepping.subsampling.context
        given = {"features": features(1, time), "real": torch.arange(time)[None] >= trial}
        shapes = ([size or past for size in shape] for shape in stepping.shapes)
        given["offset"] = torch.tensor(100 * past)
        return given | {
            name: torch.randn(shape) / 2 for name, shape in zip(states, shapes, strict=True)
        }

    free = {"features": {1: "time"}, "real": {1: "time"}}
    free |= {name: {3: "past"} for name in states[: stepping.growing]}
    outputs = ["frames", *(f"next_{name}" for name in states)]
    return Part(names.STEP, _Calling(encoder, encoder.step), inputs, free, outputs)


def _decoder(name: str, decoder: Any, encoded: Callable[[int], Any], vocabulary: int) -> Part:
    def predict(tokens: Tensor, frames: Tensor, lengths: Tensor, places: Tensor) -> Tensor:
        logits = decoder(tokens.flatten(0, 1), decoder.remember(frames, lengths), places=places)[0]
        return logits.log_softmax(-1)

    def inputs(trial: int) -> Inputs:
        (frames, lengths), (each, length, first) = (
            encoded(trial),
            [(3, 9, 4), (1, 1, 0), (10, 6, 5), (2, 30, 0)][trial],
        )
        tokens = torch.randint(vocabulary, (len(frames), each, length))
        return {
            "tokens": tokens,
            "frames": frames,
            "lengths": lengths,
            "places": torch.arange(first, length),
        }

    free = {"tokens": {0: "batch", 1: "hypotheses", 2: "length"}, "frames": {0: "batch", 1: "time"}}
    free |= {"lengths": {0: "batch"}, "places": {0: "wanted"}}
    return Part(name, _Calling(decoder, predict), inputs, free, ["log_probs"])


def _transducer(network: Any, encoded: Callable[[int], Any], vocabulary: int) -> Iterator[Part]:
    def predicted(trial: int) -> tuple[Tensor, tuple[Tensor, ...]]:
        return network.predictor(torch.randint(vocabulary, ([3, 1, 10, 2][trial], 4)))

    def predict(tokens: Tensor, *state: Tensor) -> Any:
        outputs, state = network.predictor(tokens[:, None], state)
        return outputs[:, 0], *state

    def history(trial: int) -> Inputs:
        state = predicted(trial)[1]
        tokens = torch.randint(vocabulary, (len(state[0]),))
        return {"tokens": tokens} | {
            f"state_{n}": each.contiguous() for n, each in enumerate(state)
        }

    def join(frames: Tensor, predictions: Tensor) -> Tensor:
        out = network.out
        return joint_logits(network.project(frames), predictions, out.weight, out.bias).log_softmax(
            -1
        )

    def pairs(trial: int) -> Inputs:
        predictions = predicted(trial)[0][:, -1].contiguous()
        return {"frames": encoded(3)[0][0, : len(predictions)], "predictions": predictions}

    free = {name: {0: "rows"} for name in (*history(0), "frames", "predictions")}
    outputs = ["predictions", *(f"next_{name}" for name in list(history(0))[1:])]
    yield Part(names.PREDICTOR, _Calling(network, predict), history, free, outputs)
    yield Part(names.JOINER, _Calling(network, join), pairs, free, ["log_probs"])
