"""Transcripts: cleaning, tokenizers and error rates."""

from harken.text.cleaning import clean
from harken.text.scoring import Score, score
from harken.text.tokenizer import Tokenizer
from harken.text.vocabulary import make_tokenizer

__all__ = ["Score", "Tokenizer", "clean", "make_tokenizer", "score"]
