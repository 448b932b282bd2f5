format: 1
family: u2_kaldi
features:
  size: 10
  frame_shift: 10.0
  norm_means: true
  norm_vars: false
model:
  encoder:
    kind: conformer
    width: 16
    heads: 2
    feed_forward: 8
    blocks: 1
    dropout: 0.1
    norm_epsilon: 1.0e-05
    positions: rotary
    feature_floor: null
    subsampling:
      factor: 4
      channels: 4
      padded: true
    conv_kernel: 8
    conv_norm: layer
    causal: true
    dynamic_chunks: true
    dynamic_left_chunks: false
  decoder:
    heads: 4
    feed_forward: 8
    blocks: 1
    reverse_blocks: 1
    dropout: 0.1
    norm_epsilon: 1.0e-05
    frame_positions: true
  ctc_weight: 0.8
  reverse_weight: 0.3
  label_smoothing: 0.1
  length_normalized_loss: false
decode:
  method: null
  language: null
  beam: 10
  chunk: null
  left_chunks: null
  ctc_weight: 1.5
  reverse_weight: 0.3
  word_reward: 0.0
  maxlenratio: 0.5
  frame_tokens: 3
  lm: null
  alpha: null
  beta: null
  hotwords: null
  hotword_weight: 3.0
  lexicon: null
  max_active: 7000
  min_active: 200
  lattice_beam: 8.0
  piece_seconds: 2.0
  endpoint_seconds: 0.8
  nbest: 1
