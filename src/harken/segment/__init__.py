"""Where a recording has speech, where to cut it, and who speaks."""
