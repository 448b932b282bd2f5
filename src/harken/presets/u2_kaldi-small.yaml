# u2-small on the feats.scp of a Kaldi data directory.
preset: u2-small
family: u2_kaldi
features:
  size: auto
  frame_shift: auto
model:
  encoder:
    width: 64
    feed_forward: 192
    blocks: 4
    positions: rotary
    subsampling: {factor: auto, channels: 32, padded: true}
    conv_kernel: 8
  decoder: {feed_forward: 192, blocks: 1, reverse_blocks: 1, frame_positions: true}
  ctc_weight: 0.8
