"""A hybrid acoustic model over pdfs, trained with LF-MMI or on Kaldi's alignments."""
