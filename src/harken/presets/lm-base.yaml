# A language model of two LSTM layers, the size of the medium model of Zaremba et al. (2014).
family: lm
data:
  units: auto
train:
  epochs: 10
  warmup_steps: auto
  decay: linear
  weight_decay: 0.01
  keep_best: 3
