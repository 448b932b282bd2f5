# LF-MMI for 5 to 100 hours of speech, on a laptop's CPU or a GPU.
preset: u2-medium
family: lfmmi
data:
  units: words
augment:
  stretch: 0.15
model:
  tdnnf:
    width: 512
    bottleneck: 96
    first_context: 3
    early_blocks: 0
    blocks: 8
    dropout: 0.1
    feature_floor: 0
    subtract_mean: true  # helps with new speakers, but rules out streaming
  word_order: 3
train:
  epochs: 28
decode:
  ctc_weight: 0.5
  beam: 15
  alpha: 1.2
  beta: -2
