# DeepSpeech2 for under an hour of speech, on a laptop's CPU.
preset: u2-small
family: ds2
model:
  encoder:
    width: 96
    layers: 3
    dropout: 0.2
    feature_floor: 0
    subsampling: {factor: auto, channels: 16, padded: true}
train:
  learning_rate: 0.004
