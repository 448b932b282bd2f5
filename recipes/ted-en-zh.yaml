# On eight GPUs. With family=u2, the same file trains the encoder to start from.
preset: u2_st-base
data: {units: sentencepiece, pieces: 8000}
model:
  encoder: {kind: transformer, positions: absolute}
train: {epochs: 60, accumulate: 2}
