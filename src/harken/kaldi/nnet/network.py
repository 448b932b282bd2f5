"""The public module, which adds padding, chunks and i-vectors to the computation of a graph."""

import functools
import itertools
import math
import os
import re
from typing import Any

import torch
from torch import Tensor, nn

from harken.errors import DataError
from harken.kaldi.nnet import GraphError
from harken.kaldi.nnet.computer import NnetComputer
from harken.kaldi.nnet.graph import INPUT, IVECTOR, Graph
from harken.kaldi.nnet.options import NnetOptions
from harken.kaldi.nnet.output_layers import add_output_layers
from harken.kaldi.nnet.plan import Plan, Subgraph
from harken.kaldi.nnet.reading import read_graph
from harken.kaldi.nnet.times import Interval, Span, gather_frames
from harken.kaldi.tokens import Error

_IVECTOR_SLACK_FRAMES = 50  # Kaldi lets online i-vectors end this many frames early


def load_nnet(path: str | os.PathLike[str], **options: Any) -> "Nnet":
    """Load an nnet1, nnet2 or nnet3 file (binary or text, raw or `final.mdl`) as a PyTorch module.

    Args:
        path: a file, or a command such as `nnet3-copy --edits=... final.raw - |`.
        options: `frame_subsampling_factor` and the other options in docs/kaldi.md.
    """
    settings = NnetOptions.parse(options, "load_nnet")
    graph = read_graph(path, settings.feature_transform)
    try:
        return Nnet(graph, add_output_layers(graph, settings, os.fspath(path)), settings).eval()
    except GraphError as error:
        raise Error(f"{path}: {error}. Check it with Kaldi's own tools.") from None


class Nnet(nn.Module):
    """A Kaldi network with its test-time behaviour, in training mode too.

    Attributes:
        left_context, right_context: the frames that an output needs, as `nnet3-info` gives them.
        input_dim, output_dim: the number of values in an input frame and in an output frame.
        ivector_dim: the dimension of its i-vectors, or 0 if it takes none.
        transition_model: the file's `TransitionModel`, or None if it has none.
    """

    def __init__(self, graph: Graph, output: str, options: NnetOptions) -> None:
        super().__init__()
        self._subgraph = subgraph = Subgraph(graph, output)
        self.options = options
        self.transition_model = graph.transition_model
        self.input_dim, self.ivector_dim = subgraph.inputs[INPUT], subgraph.inputs.get(IVECTOR, 0)
        self.output_dim = subgraph.nodes[output].dim
        self.left_context, self.right_context = subgraph.left_context, subgraph.right_context
        self.layers = _name_layers(subgraph)
        factor = options.frame_subsampling_factor
        chunk_multiple = math.lcm(factor, subgraph.modulus)
        self._chunk = options.chunk and _round_up(options.chunk, chunk_multiple)
        self._left_contexts = _contexts(
            self.left_context, options.extra_left_context, options.extra_left_context_initial
        )
        self._right_contexts = _contexts(
            self.right_context, options.extra_right_context, options.extra_right_context_final
        )
        if options.xvector:
            self._output_span, window = Span(0, 0), Interval(0, -1)
        else:
            self._output_span = Span(0, factor)
            window = Interval(-max(self._left_contexts), max(self._right_contexts) - factor)
        self._plan = Plan(subgraph, self._output_span, window)

    @property
    def min_frames(self) -> int:
        """The smallest number of input frames that gives an output."""
        if self.options.xvector:
            bounds = self._plan.bounds
            gaps = (first - last for first, last in bounds.values())
            return max(-bounds[self._subgraph.output].last + 1, *gaps, 1)
        return 1 + self._frames_trimmed()

    def _frames_trimmed(self) -> int:
        return 0 if self.options.pad_input else self.left_context + self.right_context

    def output_lengths(self, lengths: Tensor) -> Tensor:
        """Return the number of output frames for inputs of these lengths."""
        factor = self.options.frame_subsampling_factor
        return ((lengths - self._frames_trimmed()).clamp(min=0) + factor - 1) // factor

    def forward(
        self, features: Tensor, ivector: Tensor | None = None, lengths: Tensor | None = None
    ) -> Tensor:
        """Compute the network's output for a batch of utterances.

        Args:
            features: (batch, time, input_dim), padded on the right.
            ivector: (batch, ivector_dim), or with `online_ivector_period` (batch, rows, ...).
            lengths: (batch,) frames before the padding. With them, padding changes no result.

        Returns:
            (batch, output frames, output_dim); see `output_lengths`.
        """
        if not torch.compiler.is_exporting():
            features, ivector, lengths = self._check_inputs(features, ivector, lengths)
            if not features.shape[0] or features.shape[1] < self.min_frames:
                frames = int(self.output_lengths(torch.tensor(features.shape[1])))
                return features.new_zeros(len(features), frames, self.output_dim)
        batch, time, _ = features.shape
        if lengths is None:
            lengths = torch.full((batch,), time, device=features.device)
        frames, factor = time - self._frames_trimmed(), self.options.frame_subsampling_factor
        is_chunked = self._chunk and (torch.compiler.is_exporting() or self._chunk < frames)
        chunk = self._chunk if is_chunked else None
        width = _round_up(chunk or frames, self._plan.period)
        num_chunks = (frames + chunk - 1) // chunk if chunk else 1
        starts = torch.arange(num_chunks, device=features.device) * (chunk or 0)

        # Each chunk becomes an item of the batch. Kaldi repeats an utterance's edge frames.
        span = self._plan.spans[INPUT]
        first = span.first + (0 if self.options.pad_input else self.left_context)
        steps = torch.arange(span.count(width), device=features.device) * span.stride
        times = (starts[:, None] + first + steps).flatten().clamp(min=0)
        inputs = gather_frames(features, times.minimum(lengths[:, None] - 1).clamp(min=0))
        inputs = inputs.reshape(batch * num_chunks, span.count(width), self.input_dim)
        if ivector is not None and self.options.looped and ivector.dim() == 3:
            rows = torch.arange(time, device=features.device).minimum(lengths[:, None] - 1)
            rows = rows // (self.options.online_ivector_period or 1)
            ivector = gather_frames(ivector, rows.clamp(0, ivector.shape[1] - 1))
        elif ivector is not None:
            middles = starts + self._last_outputs(lengths, starts, chunk)[0] // 2
            rows = middles // (self.options.online_ivector_period or 1)
            ivector = ivector if ivector.dim() == 3 else ivector[:, None]
            ivector = gather_frames(ivector, rows.clamp(max=ivector.shape[1] - 1)).flatten(0, 1)

        window = functools.partial(self._window, lengths, starts, chunk)  # rarely needed, so lazy
        computer = NnetComputer(self._subgraph, self._plan, width, window, inputs, ivector)
        outputs = computer.output(self._output_span)
        if self.options.xvector:
            return outputs[:, 0]
        if chunk:
            outputs = outputs[:, : chunk // factor].reshape(batch, -1, self.output_dim)
        return outputs[:, : (frames + factor - 1) // factor]

    def _last_outputs(
        self, lengths: Tensor, starts: Tensor, chunk: int | None
    ) -> tuple[Tensor, Tensor]:
        """Return (batch, chunks): each chunk's last output time, and whether it is the last."""
        factor = self.options.frame_subsampling_factor
        remaining = ((self.output_lengths(lengths) - 1) * factor)[:, None] - starts
        last_outputs = remaining.clamp(0, chunk - factor if chunk else None)
        return last_outputs, remaining <= last_outputs

    def _window(self, lengths: Tensor, starts: Tensor, chunk: int | None) -> Interval:
        """Return the first and last times of each chunk's input, as (batch * chunks, 1)."""
        last_outputs, is_final = self._last_outputs(lengths, starts, chunk)
        if self.options.xvector:
            first, last = torch.zeros_like(last_outputs), last_outputs
        else:
            first = -torch.where(starts == 0, *self._left_contexts).expand_as(last_outputs)
            last = last_outputs + torch.where(is_final, *self._right_contexts)
        return Interval(first.reshape(-1, 1), last.reshape(-1, 1))

    def _check_inputs(self, features: Any, ivector: Any, lengths: Any) -> tuple[Tensor, Any, Any]:
        features = torch.as_tensor(features)
        if features.dim() != 3 or features.shape[2] != self.input_dim:
            raise DataError(
                f"The network takes features of shape (batch, time, {self.input_dim}), not "
                f"{tuple(features.shape)}. Give one utterance as features[None], and compute them "
                "with the settings used in training."
            )
        tensors = itertools.chain(self.parameters(), self.buffers())
        weights = (tensor for tensor in tensors if tensor.is_floating_point())
        features = features.to(next(weights, features).dtype)
        batch, time, _ = features.shape
        if lengths is not None:
            lengths = torch.as_tensor(lengths, device=features.device)
            is_valid = lengths.shape == (batch,) and not lengths.is_floating_point()
            if not is_valid or ((lengths < 0) | (lengths > time)).any():
                raise DataError(f"lengths must be {batch} integers from 0 to {time}: {lengths}.")
            lengths = lengths.long()
        shortest = int(lengths.min()) if lengths is not None and batch else time
        if self.options.xvector and shortest < self.min_frames:
            raise DataError(
                f"An x-vector needs {self.min_frames} frames, and an utterance has {shortest}. "
                "Leave it out, or repeat its edge frames."
            )
        if ivector is not None:
            ivector = torch.as_tensor(ivector).to(features)
        self._check_ivector(ivector, batch, time)
        return features, ivector, lengths

    def _check_ivector(self, ivector: Tensor | None, batch: int, time: int) -> None:
        period, shape = self.options.online_ivector_period, getattr(ivector, "shape", None)
        axes = 3 if period else 2
        if not self.ivector_dim:
            if ivector is not None:
                raise DataError("The network takes no i-vector. Pass lengths by name, if so meant.")
        elif not shape or (shape[0], shape[-1], len(shape)) != (batch, self.ivector_dim, axes):
            wanted = f"({batch}, {'rows, ' if period else ''}{self.ivector_dim})"
            raise DataError(
                f"The network takes an ivector of shape {wanted}, not {shape and tuple(shape)}. "
                "For several rows to an utterance, load it with online_ivector_period."
            )
        elif period and not max(0, time - period - 2 * _IVECTOR_SLACK_FRAMES) < shape[1] * period:
            raise DataError(
                f"{shape[1]} i-vectors, one every {period} frames, do not cover {time} frames. "
                "Check online_ivector_period."
            )

    def extra_repr(self) -> str:
        ivector = f" + i-vector {self.ivector_dim}" if self.ivector_dim else ""
        dims = f"{self.input_dim}{ivector} -> {self.output_dim}"
        context = f"context=({self.left_context}, {self.right_context})"
        changed = self.options.model_dump(exclude_defaults=True)
        return ", ".join([dims, context, *(f"{name}={value}" for name, value in changed.items())])


def _round_up(number: int, multiple: int) -> int:
    return (number + multiple - 1) // multiple * multiple


def _contexts(context: int, extra: int, extra_at_edge: int) -> tuple[int, int]:
    """Return the frames of context at an utterance's edge, and between chunks."""
    return context + (extra if extra_at_edge < 0 else extra_at_edge), context + extra


def _name_layers(subgraph: Subgraph) -> nn.ModuleDict:
    """Collect the layers under their nodes' names, changed where PyTorch does not allow them."""
    layers = nn.ModuleDict()
    for name, node in subgraph.nodes.items():
        if node.layer and not node.layer.input_text:
            key = re.sub(r"\W", "_", name) or "_"
            while hasattr(layers, key):
                key += "_"
            layers[key] = node.layer
            node.layer.input_text = f"reads {node.text}"
    return layers
