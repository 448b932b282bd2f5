"""Transcripts: cleaning, tokenizers and error rates."""

from harken.text.cleaning import clean
from harken.text.scoring import Score, score
from harken.text.tokenizer import Tokenizer

__all__ = ["Score", "Tokenizer", "clean", "score"]
