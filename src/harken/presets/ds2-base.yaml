# DeepSpeech2 at the size of PaddleSpeech's model for LibriSpeech, for a GPU.
family: ds2
features:
  sample_frequency: auto
  dither: 0.1
model:
  encoder:
    subsampling: {factor: auto, channels: 32}
train:
  epochs: 50
  learning_rate: 0.0005
  warmup_steps: auto
  decay: linear
  accumulate: 4
