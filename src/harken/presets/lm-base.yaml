# A language model of two LSTM layers, at the middle size of Zaremba and others (2014).
family: lm
data:
  units: auto
train:
  epochs: 10
  warmup_steps: auto
  decay: linear
  weight_decay: 0.01
  keep_best: 3
