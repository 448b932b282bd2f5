dataset_conf:
  fbank_conf: {num_mel_bins: 16}
decoder_conf: {attention_heads: 2, linear_units: 12, num_blocks: 2}
encoder_conf: {attention_heads: 2, input_layer: conv2d8, linear_units: 12, num_blocks: 1,
  output_size: 8}
