# The synthetic speech beside this file is easy, so a smaller network and a short run do.
preset: u2-small
model:
  encoder: {width: 64, feed_forward: 128, blocks: 2}
  decoder: {feed_forward: 128}
train:
  epochs: 20
  keep_best: 3
