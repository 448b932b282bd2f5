# U2++ at its published size, for a hundred hours or more on a GPU.
# The sizes and the schedule are the defaults that docs/reference/settings.md lists.
family: u2
features:
  sample_frequency: auto
  dither: 0.1
data:
  units: auto
train:
  accumulate: 4
