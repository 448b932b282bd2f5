"""Other toolkits' files, and downloads from the hub. Nothing here knows a family."""
