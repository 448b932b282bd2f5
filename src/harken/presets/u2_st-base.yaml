# Speech translation with u2-base's encoder and decoders of six blocks, for a GPU.
preset: u2-base
family: u2_st
model:
  encoder: {causal: false, dynamic_chunks: false}
