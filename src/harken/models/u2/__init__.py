"""U2 and U2++: an encoder with a CTC head and attention decoders."""
