"""Transcripts: cleaning, tokenizers, n-gram models and error rates."""

from harken.text.arpa import read_arpa, write_arpa
from harken.text.kneser_ney import estimate_ngrams
from harken.text.ngrams import NgramModel
from harken.text.normalisation import clean
from harken.text.scoring import Score, score
from harken.text.tokenizer import Tokenizer
from harken.text.vocabulary import make_tokenizer

__all__ = [
    "NgramModel",
    "Score",
    "Tokenizer",
    "clean",
    "estimate_ngrams",
    "make_tokenizer",
    "read_arpa",
    "score",
    "write_arpa",
]
