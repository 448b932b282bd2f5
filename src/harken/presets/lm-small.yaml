# A language model for up to about a million words, on a laptop's CPU.
preset: lm-base
model: {width: 128, layers: 1, dropout: 0.3}
data:
  batch_utterances: 32
train:
  epochs: 20
  learning_rate: 0.005
