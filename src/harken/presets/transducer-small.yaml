# A transducer for under an hour of speech, on a laptop's CPU.
preset: u2-small
family: transducer
model:
  encoder:
    width: 64
    feed_forward: 192
    blocks: 4
    positions: rotary
    feature_floor: 0
    subsampling: {factor: auto, channels: 32, padded: true}
    conv_kernel: 8
  predictor: {width: 32, dropout: 0.2}
  joint_width: 64
  ctc_weight: 0.5
