# LF-MMI for under an hour of speech, on a laptop's CPU.
preset: u2-small
family: lfmmi
data:
  units: words
model:
  tdnnf: {width: 192, bottleneck: 48, first_context: 3, early_blocks: 0, blocks: 6, feature_floor: 0}
  biphone_count: 40
  word_order: 3
decode:
  ctc_weight: 0.5
  beam: 15
