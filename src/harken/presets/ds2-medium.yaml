# DeepSpeech2 for 5 to 100 hours of speech, on a laptop's CPU or a GPU.
preset: u2-medium
family: ds2
model:
  encoder:
    width: 192
    layers: 3
    dropout: 0.15
    feature_floor: 0
    subsampling: {factor: 4, channels: 32, padded: true}
