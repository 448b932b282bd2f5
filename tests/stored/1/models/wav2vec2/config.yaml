format: 1
family: wav2vec2
features:
  sample_frequency: 16000
  standardize: true
model:
  dropout: null
  convolutions:
  - - 10
    - 5
  - - 8
    - 8
  - - 8
    - 8
  masks_padding: false
decode:
  method: null
  language: null
  beam: 10
  chunk: null
  left_chunks: null
  ctc_weight: 0.5
  reverse_weight: 0.3
  word_reward: 0
  maxlenratio: 0.5
  frame_tokens: 3
  lm: null
  alpha: null
  beta: null
  hotwords: null
  hotword_weight: 3
  lexicon: null
  max_active: 7000
  min_active: 200
  lattice_beam: 8
  piece_seconds: 20
  endpoint_seconds: 0.8
  nbest: 1
