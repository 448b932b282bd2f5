"""80-bin fbank on one core, beside Lhotse and kaldi-native-fbank: python -m benchmarks.fbank"""

import functools
from collections.abc import Callable

import kaldi_native_fbank
import lhotse
import numpy as np

from benchmarks.timing import data_folder, median_seconds, restart_under_fair_conditions
from harken import audio
from harken.features import fbank

RATE, BINS, CLIP_SECONDS, CLIPS, ROUNDS = 16000, 80, 12, 25, 15


def native_fbank(samples: np.ndarray) -> np.ndarray:
    options = kaldi_native_fbank.FbankOptions()
    options.frame_opts.dither, options.mel_opts.num_bins = 0, BINS
    extractor = kaldi_native_fbank.OnlineFbank(options)
    extractor.accept_waveform(RATE, samples * 32768)
    extractor.input_finished()
    return np.stack([extractor.get_frame(i) for i in range(extractor.num_frames_ready)])


def main() -> None:
    folder = data_folder()
    recordings = sorted((folder / "data/an4/audio").glob("*/*.flac"))[:200]
    speech = np.concatenate([audio.read(path)[0] for path in recordings])
    clips = speech[: CLIPS * CLIP_SECONDS * RATE].reshape(CLIPS, -1)
    peer = lhotse.Fbank(lhotse.FbankConfig(num_mel_bins=BINS, dither=0))
    extractors: dict[str, Callable[[np.ndarray], np.ndarray]] = {
        "Harken": lambda clip: fbank(clip, RATE, num_mel_bins=BINS),
        "Harken, with dither": lambda clip: fbank(clip, RATE, num_mel_bins=BINS, dither=1),
        "Lhotse": lambda clip: peer.extract(clip, RATE),
        "kaldi-native-fbank": native_fbank,
    }

    def extract_all(name: str) -> None:
        for clip in clips:
            extractors[name](clip)

    jobs = {name: functools.partial(extract_all, name) for name in extractors}
    seconds = median_seconds(jobs, ROUNDS)
    print("| 80-bin fbank | times real time | times Lhotse |\n|---|--:|--:|")
    for name, taken in seconds.items():
        print(f"| {name} | {CLIPS * CLIP_SECONDS / taken:,.0f} | {seconds['Lhotse'] / taken:.1f} |")

    fixtures = folder / "fixtures/kaldi/features"
    ours = fbank(*audio.read(fixtures / "a16k.wav"), num_mel_bins=BINS, snip_edges=False)
    gap = np.abs(ours - np.load(fixtures / "expected/fbank-80-nosnip.npy")).max()
    print(f"\nLargest difference from Kaldi's compute-fbank-feats: {gap:.1e}")
    gap = max(np.abs(extractors["Harken"](clip) - native_fbank(clip)).max() for clip in clips)
    print(f"Largest difference from kaldi-native-fbank, on the timed clips: {gap:.1e}")


if __name__ == "__main__":
    restart_under_fair_conditions()
    main()
