# 150 hours of Mandarin, on eight GPUs.
preset: u2-base
data: {units: characters, batch_seconds: 80}
model:
  encoder: {conv_kernel: 8}
train: {epochs: 360, accumulate: 1, keep_best: 30}
decode: {ctc_weight: 0.3, reverse_weight: 0.5}
