"""The parts of a network that an export traces, each with inputs to trace and to check it."""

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
from harken.models.streaming_state import StreamingState

Inputs = dict[str, Tensor]
_FRAME_AXES = {"frames": {0: "batch", 1: "time"}, "lengths": {0: "batch"}}
_FEATURE_AXES = {"features": {0: "batch", 1: "time"}, "lengths": {0: "batch"}}
_MAX_BYTES = 2**31 - 2**24  # protobuf's limit, less room for the graph


class Part(NamedTuple):
    """One ONNX file. `inputs(0)` is traced; trials 1 to 3 have other sizes, and check it."""

    name: str
    module: nn.Module
    inputs: Callable[[int], Inputs]
    dynamic_axes: Mapping[str, Mapping[int, str]]
    outputs: list[str]


def check_size(module: nn.Module) -> None:
    if sum(each.nbytes for each in module.state_dict().values()) > _MAX_BYTES:
        raise ConfigError(
            "An ONNX file holds 2 GB, and a part of this model is larger. Take another."
        )


class FunctionModule(nn.Module):
    """Wraps a function of tensors as a module, together with the module whose weights it uses."""

    def __init__(self, network: nn.Module, function: Callable[..., Any]) -> None:
        super().__init__()
        self.network, self._function = network, function

    def forward(self, **inputs: Tensor) -> Any:
        return self._function(*inputs.values())


class ExampleInputs:
    """Random utterances for each trial, as features and as an encoder's output."""

    def __init__(self, spec: ModelSpec, encoder: nn.Module) -> None:
        self.spec, self._encoder = spec, encoder

    def features(self, batch: int, time: int) -> Tensor:
        """Return noise with the mean and variance that the encoder's normalisation expects."""
        noise = torch.randn(batch, time, self.spec.features.size)
        cmvn: Any = dict(self._encoder.named_children()).get("normalisation")
        return noise / cmvn.inverse_deviation + cmvn.mean if cmvn else noise

    def utterances(self, trial: int) -> Inputs:
        shortest = next(n for n in range(1, 100) if self.spec.description.output_frames(n) > 0)
        batch, extra = [(2, 107), (1, 0), (3, 61), (4, 233)][trial]
        return {
            "features": self.features(batch, shortest + extra),
            "lengths": shortest + extra - torch.arange(batch) * (extra // batch),
            "chunk": torch.tensor([names.NO_LIMIT, 4, 1, 16][trial]),
            "left_chunks": torch.tensor(2 if trial == 2 else names.NO_LIMIT),
        }

    def encoded(self, trial: int) -> tuple[Tensor, Tensor]:
        inputs = self.utterances(trial)
        return self._encoder(inputs["features"], inputs["lengths"])

    def frames(self, trial: int) -> Tensor:
        return self.encoded(trial)[0]


def no_chunk_limits() -> Inputs:
    """Return the chunk inputs that every encoder's file has, for a model that ignores them."""
    return {name: torch.tensor(names.NO_LIMIT) for name in ("chunk", "left_chunks")}


def encoder_parts(
    network: Any, examples: ExampleInputs, takes_chunks: bool = True
) -> Iterator[Part]:
    """Yield the network's `encoder`, its `scores` if it has a head, and its step if it streams."""
    description = examples.spec.description

    def encode(features: Tensor, lengths: Tensor, *limits: Tensor) -> Any:
        frames, counts = network.encoder(features, lengths, *(limits if takes_chunks else ()))
        return frames, counts.clone()  # an input that is passed on would take the output's name

    yield encoder_part(FunctionModule(network.encoder, encode), examples.utterances)
    if names.HEAD in description.parts:
        yield head_part(FunctionModule(network, network.scores), examples.frames)
    if layout := description.streaming_state():
        yield _step_part(network.encoder, layout, examples)


def encoder_part(module: nn.Module, inputs: Callable[[int], Inputs]) -> Part:
    return Part(names.ENCODER, module, inputs, _FEATURE_AXES, ["frames", "frame_counts"])


def head_part(module: nn.Module, frames: Callable[[int], Tensor]) -> Part:
    return Part(
        names.HEAD, module, lambda trial: {"frames": frames(trial)}, _FRAME_AXES, ["scores"]
    )


def _step_part(encoder: Any, layout: StreamingState, examples: ExampleInputs) -> Part:
    states = {f"state_{index}": shape for index, shape in enumerate(layout.shapes)}

    def inputs(trial: int) -> Inputs:
        count, past = [(5, 7), (1, 0), (16, 64), (3, 10)][trial]
        time = (count - 1) * layout.subsampling.factor + layout.subsampling.context
        tensors = {"features": examples.features(1, time)}
        tensors |= {"real": torch.arange(time)[None] >= trial, "offset": torch.tensor(100 * past)}
        for name, shape in states.items():
            tensors[name] = torch.randn([size or past for size in shape]) / 2
        return tensors

    axes = {"features": {1: "time"}, "real": {1: "time"}}
    axes |= {name: {3: "past"} for name in list(states)[: layout.num_caches]}
    outputs = ["frames", *(f"next_{name}" for name in states)]
    return Part(names.STEP, FunctionModule(encoder, encoder.step), inputs, axes, outputs)


class DecoderExport(NamedTuple):
    """What an attention decoder needs to be exported with a cache.

    Attributes:
        project: maps (batch, time, width) frames and their lengths to the decoder's `Source`.
        predict: maps (rows, length) tokens, the `Source`, the past and the wanted positions to the
            logits, the next past, and any further `outputs`.
        encoded: returns the frames and their lengths for a trial.
    """

    module: nn.Module
    project: Callable[[Tensor, Tensor], Source]
    predict: Callable[..., tuple[Any, ...]]
    encoded: Callable[[int], tuple[Tensor, Tensor]]
    vocabulary: int
    outputs: Sequence[str] = ()


def decoder_parts(name: str, decoder: Any, examples: ExampleInputs) -> Iterator[Part]:
    """Return the parts of a `harken.models.layers.decoder.Decoder`."""
    size = len(examples.spec.tokenizer)
    export = DecoderExport(decoder, decoder.project_memory, decoder, examples.encoded, size)
    return cached_decoder_parts(name, export)


def cached_decoder_parts(name: str, decoder: DecoderExport) -> Iterator[Part]:
    """Yield the projection and the step. Batch and hypotheses are two axes, so both can vary."""
    encoded = functools.cache(decoder.encoded)
    blocks = range(len(decoder.project(*encoded(0)).blocks))
    caches = [f"{half}_{block}" for block in blocks for half in ("keys", "values")]
    sources = [f"source_{cache}" for cache in caches]
    pasts = [f"past_{cache}" for cache in caches]

    def project(frames: Tensor, lengths: Tensor) -> tuple[Tensor, ...]:
        return tuple(decoder.project(frames, lengths).flat())

    def frames(trial: int) -> Inputs:
        return dict(zip(("frames", "lengths"), encoded(trial), strict=True))

    module = FunctionModule(decoder.module, project)
    yield Part(names.memory_projection(name), module, frames, _FRAME_AXES, ["mask", *sources])

    def predict(tokens: Tensor, wanted: Tensor, *cache: Tensor) -> tuple[Tensor, ...]:
        source = Source.from_flat(cache[: -len(pasts)])
        past = in_pairs([each.flatten(0, 1) for each in cache[-len(pasts) :]])
        logits, present, *extra = decoder.predict(tokens.flatten(0, 1), source, past, wanted)
        return logits, *extra, *itertools.chain(*present)

    def inputs(trial: int) -> Inputs:
        beam, past, length, first = [(3, 5, 7, 3), (1, 0, 1, 0), (10, 6, 1, 0), (2, 0, 9, 0)][trial]
        source = dict(zip(["mask", *sources], project(*encoded(trial)), strict=True))
        batch, heads, _, size = source[sources[0]].shape
        tokens = torch.randint(decoder.vocabulary, (batch, beam, length))
        tensors = {"tokens": tokens, "places": torch.arange(first, length)}
        tensors |= {key: tensor.contiguous() for key, tensor in source.items()}
        return tensors | {key: torch.randn(batch, beam, heads, past, size) / 2 for key in pasts}

    axes = {"tokens": {0: "batch", 1: "hypotheses", 2: "length"}, "places": {0: "wanted"}}
    axes |= {"mask": {0: "batch", 3: "time"}} | {key: {0: "batch", 2: "time"} for key in sources}
    axes |= {key: {0: "batch", 1: "hypotheses", 3: "past"} for key in pasts}
    outputs = ["logits", *decoder.outputs, *(f"next_{key}" for key in pasts)]
    yield Part(name, FunctionModule(decoder.module, predict), inputs, axes, outputs)


def later_encoder_parts(
    groups: Sequence[nn.Module],
    run_blocks: Callable[[Any, Tensor, Tensor], Tensor],
    trials: list[tuple[Tensor, Tensor]],
) -> Generator[Part, None, list[tuple[Tensor, Tensor]]]:
    """Yield a part for each group of blocks. Return the trials' frames and lengths after the last.

    Random frames would be outside the blocks' range, so each part is checked on the previous one's.
    """
    for number, blocks in enumerate(groups, 2):
        run = functools.partial(run_blocks, blocks)
        inputs: list[Inputs] = [{"frames": frames, "lengths": n} for frames, n in trials]
        name, module = names.later_encoder(number), FunctionModule(blocks, run)
        yield Part(name, module, inputs.__getitem__, _FRAME_AXES, ["next_frames"])
        trials = [(run(frames, lengths), lengths) for frames, lengths in trials]
    return trials


def transducer_parts(network: Any, examples: ExampleInputs) -> Iterator[Part]:
    """Yield the predictor and the joint network of a network that `NetworkJoiner` takes."""
    vocabulary = len(examples.spec.tokenizer)

    def run_predictor(trial: int) -> tuple[Tensor, tuple[Tensor, ...]]:
        return network.predictor(torch.randint(vocabulary, ([3, 1, 10, 2][trial], 4)))

    def step(tokens: Tensor, *state: Tensor) -> Any:
        outputs, state = network.predictor(tokens[:, None], state)
        return outputs[:, 0], *state

    def predictor_inputs(trial: int) -> Inputs:
        state = run_predictor(trial)[1]
        tokens = torch.randint(vocabulary, (len(state[0]),))
        return {"tokens": tokens} | {f"state_{n}": x.contiguous() for n, x in enumerate(state)}

    def join(frames: Tensor, predictions: Tensor) -> Tensor:
        return network.join(network.project(frames), predictions)

    def joiner_inputs(trial: int) -> Inputs:
        predictions = run_predictor(trial)[0][:, -1].contiguous()
        return {"frames": examples.frames(3)[0, : len(predictions)], "predictions": predictions}

    axes = {name: {0: "rows"} for name in (*predictor_inputs(0), "frames", "predictions")}
    outputs = ["predictions", *(f"next_{name}" for name in list(predictor_inputs(0))[1:])]
    yield Part(
        names.PREDICTOR, FunctionModule(network.predictor, step), predictor_inputs, axes, outputs
    )
    layers = nn.ModuleList([network.project, network.out])
    yield Part(names.JOINER, FunctionModule(layers, join), joiner_inputs, axes, ["log_probs"])
