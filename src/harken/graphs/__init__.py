"""Building graphs from a lexicon and a language model."""
