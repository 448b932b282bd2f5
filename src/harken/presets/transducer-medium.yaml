# A transducer with u2-medium's encoder, for 5 to 100 hours of speech.
preset: u2-medium
family: transducer
model:
  encoder:
    width: 160
    heads: 2
    feed_forward: 480
    blocks: 6
    positions: rotary
    feature_floor: 0
    conv_kernel: 15
    causal: false
    dynamic_chunks: false
    subsampling: {factor: 4, channels: 32, padded: true}
  predictor: {width: 64, dropout: 0.2}
  joint_width: 64
  ctc_weight: 0.5
