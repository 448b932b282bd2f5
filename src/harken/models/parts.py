"""A network's parts as modules of tensors alone, each with the inputs to trace and to check it."""

from collections.abc import Callable, Iterator, Mapping
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from harken.models import part_names as names
from harken.models.description import Stepping
from harken.models.folder import ModelSpec

Inputs = dict[str, Tensor]
FRAME_AXES = {"frames": {0: "batch", 1: "time"}, "lengths": {0: "batch"}}
FEATURE_AXES = {"features": {0: "batch", 1: "time"}, "lengths": {0: "batch"}}
_CHUNKS = (names.NO_LIMIT, 4, 1, 16)


class Part(NamedTuple):
    """`inputs` gives the example to trace for 0, and other sizes for 1 to 3."""

    name: str
    module: nn.Module
    inputs: Callable[[int], Inputs]
    free_axes: Mapping[str, Mapping[int, str]]
    outputs: list[str]


class Calling(nn.Module):
    """A function of tensors, with the module whose weights it uses."""

    def __init__(self, network: nn.Module, function: Callable[..., Any]) -> None:
        super().__init__()
        self.network, self._function = network, function

    def forward(self, **inputs: Tensor) -> Any:
        return self._function(*inputs.values())


class Examples:
    """Random utterances for each trial, before and after an encoder.

    Args:
        normalisation: the encoder's own, if it has one.
    """

    def __init__(self, spec: ModelSpec, encoder: nn.Module, normalisation: Any = None) -> None:
        self.spec, self._encoder, self._normalisation = spec, encoder, normalisation

    def features(self, batch: int, time: int) -> Tensor:
        noise, own = torch.randn(batch, time, self.spec.features.size), self._normalisation
        return noise / own.inverse_deviation + own.mean if own else noise

    def utterances(self, trial: int) -> Inputs:
        fewest = next(n for n in range(1, 100) if self.spec.description.output_frames(n) > 0)
        batch, more = [(2, 107), (1, 0), (3, 61), (4, 233)][trial]
        lengths = fewest + more - torch.arange(batch) * (more // batch)
        limits = {"chunk": _CHUNKS[trial], "left_chunks": 2 if trial == 2 else names.NO_LIMIT}
        given = {"features": self.features(batch, fewest + more), "lengths": lengths}
        return given | {name: torch.tensor(value) for name, value in limits.items()}

    def encoded(self, trial: int) -> tuple[Tensor, Tensor]:
        given = self.utterances(trial)
        return self._encoder(given["features"], given["lengths"])


def encoder_parts(network: Any, examples: Examples, takes_chunks: bool = True) -> Iterator[Part]:
    """The network's `encoder`, its `scores` if it has a head, and its step if it streams."""
    description = examples.spec.description

    def encode(features: Tensor, lengths: Tensor, *limits: Tensor) -> Any:
        frames, counts = network.encoder(features, lengths, *limits * takes_chunks)
        return frames, counts.clone()  # an input that is passed on would take the output's name

    module, outputs = Calling(network.encoder, encode), ["frames", "frame_counts"]
    yield Part(names.ENCODER, module, examples.utterances, FEATURE_AXES, outputs)
    if names.HEAD in description.parts:
        yield head_part(Calling(network, network.scores), examples)
    if stepping := description.stepping():
        yield _step(network.encoder, stepping, examples.features)


def head_part(module: nn.Module, examples: Examples) -> Part:
    def inputs(trial: int) -> Inputs:
        return {"frames": examples.encoded(trial)[0]}

    return Part(names.HEAD, module, inputs, FRAME_AXES, ["scores"])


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
    return Part(names.STEP, Calling(encoder, encoder.step), inputs, free, outputs)


def decoder_part(name: str, decoder: Any, examples: Examples) -> Part:
    encoded, vocabulary = examples.encoded, len(examples.spec.tokenizer)

    def predict(tokens: Tensor, frames: Tensor, lengths: Tensor, places: Tensor) -> Tensor:
        logits = decoder(
            tokens.flatten(0, 1), decoder.project_memory(frames, lengths), places=places
        )[0]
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
    return Part(name, Calling(decoder, predict), inputs, free, ["log_probs"])


def transducer_parts(network: Any, examples: Examples) -> Iterator[Part]:
    """Of a network that `NetworkJoiner` takes."""
    encoded, vocabulary = examples.encoded, len(examples.spec.tokenizer)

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
        return network.join(network.project(frames), predictions)

    def pairs(trial: int) -> Inputs:
        predictions = predicted(trial)[0][:, -1].contiguous()
        return {"frames": encoded(3)[0][0, : len(predictions)], "predictions": predictions}

    free = {name: {0: "rows"} for name in (*history(0), "frames", "predictions")}
    outputs = ["predictions", *(f"next_{name}" for name in list(history(0))[1:])]
    yield Part(names.PREDICTOR, Calling(network.predictor, predict), history, free, outputs)
    layers = nn.ModuleList([network.project, network.out])
    yield Part(names.JOINER, Calling(layers, join), pairs, free, ["log_probs"])
