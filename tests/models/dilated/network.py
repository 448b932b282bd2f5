import torch
from torch import nn

from harken.tasks import CtcNetwork, Normalisation


class Encoder(nn.Module):
    def __init__(self, bins, width):
        super().__init__()
        self.normalisation = Normalisation(bins)
        self.first = nn.Linear(bins, width)
        self.blocks = nn.ModuleList(nn.Conv1d(width, width, 3, 1, n, n) for n in (1, 2))

    def forward(self, features, lengths, chunk=None, left_chunks=None):
        frames = self.first(self.normalisation(features)).mT
        is_real = torch.arange(frames.shape[2]) < lengths[:, None, None]
        for block in self.blocks:
            frames = frames + block(frames * is_real).relu()
        return frames.mT, lengths


class Network(CtcNetwork):
    def __init__(self, spec):
        super().__init__()
        self.encoder = Encoder(spec.features.size, spec.description.width)
        self.ctc = nn.Linear(spec.description.width, len(spec.tokenizer))
