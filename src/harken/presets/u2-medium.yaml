# U2 for 5 to 100 hours of speech, on a laptop's CPU or a GPU.
preset: u2-small
data:
  units: characters
  batch_seconds: 80
augment:
  stretch: 0.1
  time_masks_per_second: 0.7
  time_mask_frames: 15
model:
  # This encoder attends to whole utterances, so it cannot stream.
  encoder:
    width: 160
    heads: 2
    feed_forward: 480
    blocks: 6
    conv_kernel: 15
    causal: false
    dynamic_chunks: false
    subsampling: {factor: 4, channels: 32, padded: true}
  decoder: {heads: 2, feed_forward: 320, blocks: 1, reverse_blocks: 0}
train:
  epochs: 16
  learning_rate: 0.003
  keep_best: 5
