"""The same features in PyTorch operations: for a batch, on any device, with gradients."""

from typing import Any

import torch
from torch import Tensor, nn

from harken.errors import ConfigError, DataError
from harken.features.analysis import analysis_for, window
from harken.features.options import EPSILON
from harken.features.signals import FULL_SCALE


class BatchedFeatures(nn.Module):
    """A PyTorch module that computes Kaldi's features for a padded batch, with gradients.

    `kind` is "fbank", "mfcc" or "spectrogram", and the options are those of that function, which
    is faster on a CPU. Dither comes from PyTorch's generator.
    """

    window: Tensor
    filters: Tensor
    projection: Tensor | None

    def __init__(self, kind: str, sample_rate: float, **options: Any) -> None:
        super().__init__()
        self._analysis = analysis = analysis_for(kind, {"sample_frequency": sample_rate, **options})
        if analysis.options.sample_frequency != sample_rate:
            remedy = "Give samples at sample_frequency."
            raise ConfigError(f"BatchedFeatures does not resample. {remedy}")
        tables = window(analysis.options), analysis.filters, analysis.projection
        for name, table in zip(("window", "filters", "projection"), tables, strict=True):
            tensor = None if table is None else torch.tensor(table, dtype=torch.float32)
            self.register_buffer(name, tensor, persistent=False)

    def forward(self, samples: Tensor, lengths: Tensor | None = None) -> tuple[Tensor, Tensor]:
        """Compute the features of a batch.

        Args:
            samples: (batch, time), padded on the right. Floats are scaled by 32768.
            lengths: (batch,) samples in each item, without padding.

        Returns:
            (batch, frames, values), zero past each item's end, and the (batch,) frame counts.
        """
        options = self._analysis.options
        sizes = [samples.shape[-1]] * len(samples) if lengths is None else lengths.tolist()
        is_batch = samples.dim() == 2 and len(sizes) == len(samples)
        if not is_batch or max(sizes, default=0) > samples.shape[1]:
            raise DataError(
                f"Expected (batch, time) samples and a length within each, not the shape "
                f"{tuple(samples.shape)} and {sizes[:8]}. Give one recording as samples[None]."
            )
        frames = [options.frames(max(size, 0)) for size in sizes]
        counts = torch.tensor(frames, device=samples.device, dtype=torch.int64)
        if not any(frames):
            return self.window.new_zeros(len(samples), 0, self._analysis.size), counts
        # Squares of 16-bit samples overflow in half precision.
        with torch.autocast(samples.device.type, enabled=False):
            features = self._analyse(self._extract_frames(samples, sizes, max(frames)))
        mask = (torch.arange(max(frames), device=samples.device) < counts[:, None])[..., None]
        if options.subtract_mean:
            totals = (features * mask).sum(1, keepdim=True)
            features = features - totals / counts.clamp(min=1)[:, None, None]
        return features.where(mask, 0), counts

    def _extract_frames(self, samples: Tensor, sizes: list[int], frames: int) -> Tensor:
        """Cut (batch, frames, window_size) on the 16-bit scale, mirrored at each item's ends."""
        options, device = self._analysis.options, samples.device
        signal = samples.to(self.window.dtype) * (FULL_SCALE if samples.is_floating_point() else 1)
        indices = torch.arange((frames - 1) * options.hop + options.window_size, device=device)
        indices += options.first_sample
        periods = 2 * torch.tensor(sizes, device=device).clamp(min=1)[:, None]
        indices = torch.minimum(indices % periods, (-1 - indices) % periods)
        return signal.gather(1, indices).unfold(1, options.window_size, options.hop)

    def _analyse(self, frames: Tensor) -> Tensor:
        analysis, options = self._analysis, self._analysis.options
        if options.dither:
            frames = frames + options.dither * torch.randn_like(frames)
        if options.remove_dc_offset:
            frames = frames - frames.mean(-1, keepdim=True)
        previous = torch.cat([frames[..., :1], frames[..., :-1]], -1)
        windowed = (frames - options.preemphasis_coefficient * previous) * self.window
        spectrum = torch.fft.rfft(windowed, options.fft_size)
        power = spectrum.real.square() + spectrum.imag.square()
        features = (power if analysis.use_power else spectrum.abs()) @ self.filters.T
        if analysis.use_log:
            features = features.clamp(min=EPSILON).log()
        if self.projection is not None:
            features = features @ self.projection.T
        if (column := analysis.energy_column) is None:
            return features
        energy = (frames if options.raw_energy else windowed).square().sum(-1, keepdim=True)
        energy = energy.clamp(min=analysis.energy_floor).log()
        return torch.cat([features[..., :column], energy, features[..., column + 1 :]], -1)
