cmvn_file: data/mean_std.json
cmvn_file_type: json
decoder: transformer
decoder_conf: {attention_heads: 2, linear_units: 12, num_blocks: 2}
encoder: transformer
encoder_conf: {attention_heads: 2, linear_units: 12, num_blocks: 2, output_size: 8}
model_conf: {asr_weight: 0.5, ctc_weight: 0.3}
preprocess_config:
  process:
  - {n_mels: 16, type: fbank_kaldi}
  - cmvn_path:
      frame_num: 10
      mean_stat: [83.74, 89.63, 85.13, 81.88, 80.78, 70.2, 85.68, 77.68, 72.13, 80.94,
        77.4, 82.12, 70.33, 73.3, 80.8, 82.2]
      var_stat: [862.33, 945.46, 976.18, 893.02, 928.2, 985.92, 955.44, 881.01, 994.97,
        901.31, 973.63, 917.88, 968.47, 988.14, 985.41, 970.69]
    type: cmvn_json
unit_type: char
vocab_filepath: [<blank>, <unk>, <space>, a, b, c, <eos>]
