# LF-MMI for under an hour of speech, on a laptop's CPU.
preset: u2-small
family: lfmmi
data:
  units: words
model:
  # With more context, the network memorises a small corpus's sentences instead of learning phones.
  tdnnf:
    width: 320
    bottleneck: 80
    first_context: 3
    early_blocks: 0
    blocks: 3
    dropout: 0.2
    feature_floor: 0
  word_order: 3
decode:
  ctc_weight: 0.5
  beam: 15
