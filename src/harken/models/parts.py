"""A network's parts as modules of tensors alone, each with the inputs to trace and to check it."""

import functools
import itertools
from collections.abc import Callable, Generator, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from harken.errors import ConfigError
from harken.models import part_names as names
from harken.models.description import ModelSpec
from harken.models.layers.decoder import Source, in_pairs
from harken.models.stepping import Stepping

Inputs = dict[str, Tensor]
FRAME_AXES = {"frames": {0: "batch", 1: "time"}, "lengths": {0: "batch"}}
FEATURE_AXES = {"features": {0: "batch", 1: "time"}, "lengths": {0: "batch"}}
_MOST_BYTES = 2**31 - 2**24  # protobuf's limit, less room for the graph
_CHUNKS = (names.NO_LIMIT, 4, 1, 16)


class Part(NamedTuple):
    """`inputs` gives the example to trace for 0, and other sizes for 1 to 3."""

    name: str
    module: nn.Module
    inputs: Callable[[int], Inputs]
    free_axes: Mapping[str, Mapping[int, str]]
    outputs: list[str]


def check_size(module: nn.Module) -> None:
    if sum(each.nbytes for each in module.state_dict().values()) > _MOST_BYTES:
        raise ConfigError(
            "An ONNX file holds 2 GB, and a part of this model is larger. Take another."
        )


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


def whole_utterance() -> Inputs:
    """The inputs that every encoder's file has for chunks, where the model knows none."""
    return {name: torch.tensor(names.NO_LIMIT) for name in ("chunk", "left_chunks")}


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


class DecoderExport(NamedTuple):
    """What an attention decoder needs to be exported with a cache.

    Attributes:
        project: from (batch, time, width) frames and their lengths.
        predict: from (rows, length) tokens, the `Source`, the past and the wanted places, to the
            logits, the next past, and what else the `outputs` name.
        encoded: frames and their lengths for each trial.
    """

    module: nn.Module
    project: Callable[[Tensor, Tensor], Source]
    predict: Callable[..., tuple[Any, ...]]
    encoded: Callable[[int], tuple[Tensor, Tensor]]
    vocabulary: int
    outputs: Sequence[str] = ()


def decoder_parts(name: str, decoder: Any, examples: Examples) -> Iterator[Part]:
    """Of a `harken.models.layers.decoder.Decoder`."""
    size = len(examples.spec.tokenizer)
    own = DecoderExport(decoder, decoder.project_memory, decoder, examples.encoded, size)
    return cached_decoder_parts(name, own)


def cached_decoder_parts(name: str, decoder: DecoderExport) -> Iterator[Part]:
    """The axis of hypotheses stands apart in the files, so that it and the batch are both free."""
    encoded = functools.cache(decoder.encoded)
    blocks = range(len(decoder.project(*encoded(0)).blocks))
    sources, pasts = (
        [f"{kind}_{half}_{number}" for number in blocks for half in ("keys", "values")]
        for kind in ("source", "past")
    )

    def project(frames: Tensor, lengths: Tensor) -> tuple[Tensor, ...]:
        return tuple(decoder.project(frames, lengths).flat())

    def frames(trial: int) -> Inputs:
        return dict(zip(("frames", "lengths"), encoded(trial), strict=True))

    module = Calling(decoder.module, project)
    yield Part(names.memory_of(name), module, frames, FRAME_AXES, ["mask", *sources])

    def predict(tokens: Tensor, places: Tensor, *cache: Tensor) -> tuple[Tensor, ...]:
        source = Source.from_flat(cache[: -len(pasts)])
        past = in_pairs([each.flatten(0, 1) for each in cache[-len(pasts) :]])
        logits, present, *more = decoder.predict(tokens.flatten(0, 1), source, past, places)
        return logits, *more, *itertools.chain(*present)

    def inputs(trial: int) -> Inputs:
        each, past, length, first = [(3, 5, 7, 3), (1, 0, 1, 0), (10, 6, 1, 0), (2, 0, 9, 0)][trial]
        source = dict(zip(["mask", *sources], project(*encoded(trial)), strict=True))
        batch, heads, _, size = source[sources[0]].shape
        tokens = torch.randint(decoder.vocabulary, (batch, each, length))
        given = {"tokens": tokens, "places": torch.arange(first, length)}
        given |= {key: own.contiguous() for key, own in source.items()}
        return given | {key: torch.randn(batch, each, heads, past, size) / 2 for key in pasts}

    free = {"tokens": {0: "batch", 1: "hypotheses", 2: "length"}, "places": {0: "wanted"}}
    free |= {"mask": {0: "batch", 3: "time"}} | {key: {0: "batch", 2: "time"} for key in sources}
    free |= {key: {0: "batch", 1: "hypotheses", 3: "past"} for key in pasts}
    outputs = ["logits", *decoder.outputs, *(f"next_{key}" for key in pasts)]
    yield Part(name, Calling(decoder.module, predict), inputs, free, outputs)


def later_encoder_parts(
    runs: Sequence[nn.Module],
    through: Callable[[Any, Tensor, Tensor], Tensor],
    trials: list[tuple[Tensor, Tensor]],
) -> Generator[Part, None, list[tuple[Tensor, Tensor]]]:
    """A file for each run of blocks. Returns the trials' frames and lengths after the last.

    The blocks have a narrow range, so each file is checked on what the one before it gives.
    """
    for number, blocks in enumerate(runs, 2):
        go_on = functools.partial(through, blocks)
        inputs: list[Inputs] = [{"frames": own, "lengths": n} for own, n in trials]
        name, module = names.later_encoder(number), Calling(blocks, go_on)
        yield Part(name, module, inputs.__getitem__, FRAME_AXES, ["next_frames"])
        trials = [(go_on(own, lengths), lengths) for own, lengths in trials]
    return trials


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
