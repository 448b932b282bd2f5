# u2-base on the feats.scp of a Kaldi data directory.
family: u2_kaldi
features:
  size: auto
  frame_shift: auto
data:
  units: auto
train:
  accumulate: 4
