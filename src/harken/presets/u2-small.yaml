# U2++ for under an hour of speech, on a laptop's CPU.
family: u2
features:
  sample_frequency: auto
  num_mel_bins: 40
data:
  units: auto
  batch_seconds: auto
augment:
  gain_db: 8
  stretch: 0.15
  colour_db: 1.7
  frequency_mask_bins: 6
  time_masks_per_second: 1
  time_mask_frames: 12
model:
  encoder:
    width: 64
    feed_forward: 192
    blocks: 4
    positions: rotary
    feature_floor: 0
    subsampling: {factor: auto, channels: 32, padded: true}
    conv_kernel: 8
  decoder: {feed_forward: 192, blocks: 1, reverse_blocks: 1, frame_positions: true}
  ctc_weight: 0.8
train:
  epochs: auto
  optimizer: muon
  learning_rate: 0.005
  warmup_steps: auto
  decay: linear
  weight_decay: 0.1
decode:
  vad: auto
  piece_seconds: auto
  ctc_weight: 1.5
