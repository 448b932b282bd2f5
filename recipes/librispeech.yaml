# 960 hours, on eight GPUs.
preset: u2-base
data: {units: sentencepiece, pieces: 5000, batch_seconds: 200}
train: {epochs: 120, accumulate: 2, keep_best: 30}
