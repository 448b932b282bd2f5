"""Making any family's network quick to decode with: its precision, and its weights on disk."""
