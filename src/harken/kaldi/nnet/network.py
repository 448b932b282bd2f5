"""The module that users get: padding, chunks and i-vectors around a planned graph."""

import functools
import itertools
import math
import os
import re
from typing import Any

import torch
from torch import Tensor, nn

from harken.errors import DataError
from harken.kaldi.nnet.ending import add_ending
from harken.kaldi.nnet.graph import INPUT, IVECTOR, Graph
from harken.kaldi.nnet.options import NnetOptions
from harken.kaldi.nnet.plan import Plan, Wiring
from harken.kaldi.nnet.reading import read_graph
from harken.kaldi.nnet.run import Run
from harken.kaldi.nnet.times import GraphError, Interval, Span, pick
from harken.kaldi.tokens import Error

_IVECTOR_SLACK_FRAMES = 50  # by which Kaldi lets online i-vectors fall short


def load_nnet(path: str | os.PathLike[str], **options: Any) -> "Nnet":
    """An nnet1, nnet2 or nnet3 file, binary or text, raw or a `final.mdl`, as a PyTorch module.

    Args:
        path: a file, or a command such as `nnet3-copy --edits=... final.raw - |`.
        options: the fields of `NnetOptions`.
    """
    settings = NnetOptions.parse(options, "load_nnet")
    graph = read_graph(path, settings.feature_transform)
    try:
        return Nnet(graph, add_ending(graph, settings, os.fspath(path)), settings).eval()
    except GraphError as error:
        raise Error(f"{path}: {error}. Check it with Kaldi's own tools.") from None


class Nnet(nn.Module):
    """A Kaldi network with its test-time behaviour, in training mode too.

    Attributes:
        left_context, right_context: the frames that an output needs, as `nnet3-info` gives them.
        ivector_dim: 0 if it takes none.
        transition_model: None unless the file has one.
    """

    def __init__(self, graph: Graph, output: str, options: NnetOptions) -> None:
        super().__init__()
        self._wiring = wiring = Wiring(graph, output)
        self.options = options
        self.transition_model = graph.transition_model
        self.input_dim, self.ivector_dim = wiring.inputs[INPUT], wiring.inputs.get(IVECTOR, 0)
        self.output_dim = wiring.nodes[output].dim
        self.left_context, self.right_context = wiring.left_context, wiring.right_context
        self.layers = _name_layers(wiring)
        factor = options.frame_subsampling_factor
        whole = math.lcm(factor, wiring.modulus)
        self._chunk = options.chunk and _round_up(options.chunk, whole)
        self._lefts = _reaches(
            self.left_context, options.extra_left_context, options.extra_left_context_initial
        )
        self._rights = _reaches(
            self.right_context, options.extra_right_context, options.extra_right_context_final
        )
        if options.xvector:
            self._outputs, window = Span(0, 0), Interval(0, -1)
        else:
            self._outputs = Span(0, factor)
            window = Interval(-max(self._lefts), max(self._rights) - factor)
        self._plan = Plan(wiring, self._outputs, window)

    @property
    def min_frames(self) -> int:
        """The fewest that give an output."""
        if self.options.xvector:
            reach = self._plan.reach
            gaps = (first - last for first, last in reach.values())
            return max(-reach[self._wiring.output].last + 1, *gaps, 1)
        return 1 + self._unpadded_loss()

    def _unpadded_loss(self) -> int:
        return 0 if self.options.pad_input else self.left_context + self.right_context

    def output_lengths(self, lengths: Tensor) -> Tensor:
        """How many output frames belong to inputs of these lengths."""
        factor = self.options.frame_subsampling_factor
        return ((lengths - self._unpadded_loss()).clamp(min=0) + factor - 1) // factor

    def forward(
        self, features: Tensor, ivector: Tensor | None = None, lengths: Tensor | None = None
    ) -> Tensor:
        """
        Args:
            features: (batch, time, input_dim), padded on the right.
            ivector: (batch, ivector_dim), or with `online_ivector_period` (batch, rows, ...).
            lengths: (batch,) real frames. With them, padding changes no result.

        Returns:
            (batch, output frames, output_dim); see `output_lengths`.
        """
        if not torch.compiler.is_exporting():
            features, ivector, lengths = self._checked(features, ivector, lengths)
            if not features.shape[0] or features.shape[1] < self.min_frames:
                frames = int(self.output_lengths(torch.tensor(features.shape[1])))
                return features.new_zeros(len(features), frames, self.output_dim)
        batch, time, _ = features.shape
        if lengths is None:
            lengths = torch.full((batch,), time, device=features.device)
        frames, factor = time - self._unpadded_loss(), self.options.frame_subsampling_factor
        is_chunked = self._chunk and (torch.compiler.is_exporting() or self._chunk < frames)
        chunk = self._chunk if is_chunked else None
        width = _round_up(chunk or frames, self._plan.period)
        count = (frames + chunk - 1) // chunk if chunk else 1
        starts = torch.arange(count, device=features.device) * (chunk or 0)

        # Each chunk becomes an item of the batch. Kaldi repeats an utterance's edge frames.
        span = self._plan.spans[INPUT]
        first = span.first + (0 if self.options.pad_input else self.left_context)
        steps = torch.arange(span.count(width), device=features.device) * span.stride
        times = (starts[:, None] + first + steps).flatten().clamp(min=0)
        inputs = pick(features, times.minimum(lengths[:, None] - 1).clamp(min=0))
        inputs = inputs.reshape(batch * count, span.count(width), self.input_dim)
        if ivector is not None and self.options.looped and ivector.dim() == 3:
            rows = torch.arange(time, device=features.device).minimum(lengths[:, None] - 1)
            rows = rows // (self.options.online_ivector_period or 1)
            ivector = pick(ivector, rows.clamp(0, ivector.shape[1] - 1))
        elif ivector is not None:
            middles = starts + self._last_outputs(lengths, starts, chunk)[0] // 2
            rows = middles // (self.options.online_ivector_period or 1)
            ivector = ivector if ivector.dim() == 3 else ivector[:, None]
            ivector = pick(ivector, rows.clamp(max=ivector.shape[1] - 1)).flatten(0, 1)

        window = functools.partial(self._window, lengths, starts, chunk)  # few networks ask
        run = Run(self._wiring, self._plan, width, window, inputs, ivector)
        outputs = run.output(self._outputs)
        if self.options.xvector:
            return outputs[:, 0]
        if chunk:
            outputs = outputs[:, : chunk // factor].reshape(batch, -1, self.output_dim)
        return outputs[:, : (frames + factor - 1) // factor]

    def _last_outputs(
        self, lengths: Tensor, starts: Tensor, chunk: int | None
    ) -> tuple[Tensor, Tensor]:
        """(batch, chunks): the time of each chunk's last output, and whether no chunk follows."""
        factor = self.options.frame_subsampling_factor
        remaining = ((self.output_lengths(lengths) - 1) * factor)[:, None] - starts
        last_outputs = remaining.clamp(0, chunk - factor if chunk else None)
        return last_outputs, remaining <= last_outputs

    def _window(self, lengths: Tensor, starts: Tensor, chunk: int | None) -> Interval:
        """The times of each chunk's input, as (batch * chunks, 1)."""
        last_outputs, is_final = self._last_outputs(lengths, starts, chunk)
        if self.options.xvector:
            first, last = torch.zeros_like(last_outputs), last_outputs
        else:
            first = -torch.where(starts == 0, *self._lefts).expand_as(last_outputs)
            last = last_outputs + torch.where(is_final, *self._rights)
        return Interval(first.reshape(-1, 1), last.reshape(-1, 1))

    def _checked(self, features: Any, ivector: Any, lengths: Any) -> tuple[Tensor, Any, Any]:
        features = torch.as_tensor(features)
        if features.dim() != 3 or features.shape[2] != self.input_dim:
            raise DataError(
                f"The network takes features of shape (batch, time, {self.input_dim}), not "
                f"{tuple(features.shape)}. Give one utterance as features[None], and compute them "
                "with the settings used in training."
            )
        tensors = itertools.chain(self.parameters(), self.buffers())
        weights = (each for each in tensors if each.is_floating_point())
        features = features.to(next(weights, features).dtype)
        batch, time, _ = features.shape
        if lengths is not None:
            lengths = torch.as_tensor(lengths, device=features.device)
            is_whole = lengths.shape == (batch,) and not lengths.is_floating_point()
            if not is_whole or ((lengths < 0) | (lengths > time)).any():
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
        if not self.ivector_dim:
            if ivector is not None:
                raise DataError("The network takes no i-vector. Pass lengths by name, if so meant.")
        elif not shape or (shape[0], shape[-1], len(shape)) != (
            batch,
            self.ivector_dim,
            2 + bool(period),
        ):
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
        facts = [
            f"{self.input_dim}{ivector} -> {self.output_dim}",
            f"context=({self.left_context}, {self.right_context})",
        ]
        changed = self.options.model_dump(exclude_defaults=True)
        return ", ".join([*facts, *(f"{name}={value}" for name, value in changed.items())])


def _round_up(number: int, multiple: int) -> int:
    return (number + multiple - 1) // multiple * multiple


def _reaches(context: int, extra: int, extra_at_the_edge: int) -> tuple[int, int]:
    """The frames given beyond an outermost chunk, and beyond the others."""
    return context + (extra if extra_at_the_edge < 0 else extra_at_the_edge), context + extra


def _name_layers(wiring: Wiring) -> nn.ModuleDict:
    """By their nodes' names, as far as PyTorch allows those."""
    layers = nn.ModuleDict()
    for name, node in wiring.nodes.items():
        if node.layer and not node.layer.wiring:
            key = re.sub(r"\W", "_", name) or "_"
            while hasattr(layers, key):
                key += "_"
            layers[key] = node.layer
            node.layer.wiring = f"reads {node.text}"
    return layers
