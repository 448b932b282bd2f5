"""A network over the sounds of phones, trained with LF-MMI or on alignments."""
