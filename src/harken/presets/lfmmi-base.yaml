# A TDNN-F of the size of Kaldi's for LibriSpeech, trained with LF-MMI from a flat start.
family: lfmmi
features:
  sample_frequency: auto
data:
  units: words
train:
  epochs: 20
  warmup_steps: auto
  decay: linear
  weight_decay: 0.01
decode:
  beam: 15
