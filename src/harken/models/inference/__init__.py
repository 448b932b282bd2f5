"""Converting any family's network to a decoding precision, and caching the converted weights."""
