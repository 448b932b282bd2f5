# Speech translation for under an hour of speech, on a laptop's CPU.
preset: u2-small
family: u2_st
model:
  encoder:
    width: 64
    feed_forward: 192
    blocks: 4
    positions: rotary
    feature_floor: 0
    subsampling: {factor: auto, channels: 32, padded: true}
    conv_kernel: 8
    dynamic_chunks: false
  decoder: {feed_forward: 192, blocks: 1, reverse_blocks: 0, frame_positions: true}
  ctc_weight: 0.8
  asr_weight: 0.3
  translation_ctc_weight: 0.5
decode:
  ctc_weight: 1
  maxlenratio: 1
