# AN4 needs nothing beyond the preset.
preset: u2-small
