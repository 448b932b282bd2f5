# Fine-tunes the model that --init names. The family, features and sizes come from that model,
# and its family may override the values below.
data:
  batch_seconds: auto
  style: model
augment:
  gain_db: 4
  time_masks_per_second: 0.5
  time_mask_frames: 12
train:
  init: adapt
  freeze: 0.25
  epochs: 10
  learning_rate: 0.0003
  warmup_steps: auto
  decay: linear
  weight_decay: 0.01
  keep_best: 3
  must_improve: true
  normalize: both
decode:
  vad: auto
  piece_seconds: auto
