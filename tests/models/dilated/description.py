from typing import ClassVar

import numpy as np

from harken.features.front_end import FrontEnd
from harken.search import ctc_greedy_search
from harken.tasks import Description, Tester


class Spectra(FrontEnd):
    size: ClassVar = 81
    frame_shift: ClassVar = 20
    sample_frequency: int = 8000

    def frames(self, samples):
        return samples // 160

    def compute(self, samples):
        frames = samples[: 160 * self.frames(len(samples))].reshape(-1, 160)
        return np.log(abs(np.fft.rfft(frames)) + 0.01).astype(np.float32)


class Shouting(Tester):
    def test(self, corpus):
        print(f"TESTING {self.recognizer.spec.family}")
        return super().test(corpus)


class Dilated(Description):
    network: ClassVar = "tests.models.dilated.network:Network"
    tester: ClassVar = "tests.models.dilated.description:Shouting"
    features: ClassVar = Spectra
    searches: ClassVar = {"greedy": ctc_greedy_search}

    width: int = 32

    def output_frames(self, frames):
        return frames
