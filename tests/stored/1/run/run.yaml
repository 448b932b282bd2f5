format: 1
corpora:
  train:
  - 617a977ffb5b1f65
  dev:
  - 617a977ffb5b1f65
automatic:
- data.batch_seconds
- data.units
- decode.piece_seconds
- features.sample_frequency
- model.encoder.subsampling.factor
- train.warmup_steps
config:
  family: u2
  features:
    sample_frequency: 8000.0
    frame_length: 25.0
    frame_shift: 10.0
    dither: 0.0
    preemphasis_coefficient: 0.97
    remove_dc_offset: true
    window_type: povey
    blackman_coeff: 0.42
    round_to_power_of_two: true
    snip_edges: true
    allow_downsample: false
    allow_upsample: false
    energy_floor: 0.0
    raw_energy: true
    subtract_mean: false
    num_mel_bins: 40
    low_freq: 20.0
    high_freq: 0.0
    vtln_warp: 1.0
    vtln_low: 100.0
    vtln_high: -500.0
    use_energy: false
    htk_compat: false
    use_log_fbank: true
    use_power: true
  data:
    units: characters
    pieces: null
    lexicon: null
    alignments: null
    graph: null
    chunk_frames: 150
    weights: null
    batch_seconds: 4.0
    batch_utterances: 128
    max_seconds: 60.0
    max_skipped: 0.2
    window_shards: 16
    workers: 0
  augment:
    speeds:
    - 0.9
    - 1.0
    - 1.1
    rooms: null
    room_probability: 0.3
    noises: null
    noise_probability: 0.5
    noise_snr_db:
    - 5.0
    - 20.0
    gain_db: 8.0
    stretch: 0.15
    colour_db: 1.7
    time_warp_frames: 0
    frequency_masks: 2
    frequency_mask_bins: 6
    time_masks_per_second: 1.0
    time_masks: null
    time_mask_frames: 12
  model:
    encoder:
      kind: conformer
      width: 8
      heads: 1
      feed_forward: 8
      blocks: 1
      dropout: 0.1
      norm_epsilon: 1.0e-05
      positions: rotary
      feature_floor: 0.0
      subsampling:
        factor: 4
        channels: 2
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
      reverse_blocks: 0
      dropout: 0.1
      norm_epsilon: 1.0e-05
      frame_positions: true
    ctc_weight: 0.8
    reverse_weight: 0.3
    label_smoothing: 0.1
    length_normalized_loss: false
  train:
    epochs: 6
    max_steps: 3
    seed: 0
    optimizer: muon
    learning_rate: 0.005
    warmup_steps: 0
    decay: linear
    epoch_decay: 0.9
    weight_decay: 0.1
    clip: 5.0
    accumulate: 1
    precision: float32
    compile: false
    checkpoint_activations: false
    init: auto
    freeze: null
    normalize: none
    keep_best: 1
    checkpoint_every: 1000
    log_every: 1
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
