"""A recurrent language model over the tokens of a recogniser."""
