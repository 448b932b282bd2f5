"""A recogniser imported from Kaldi: its own network, graph and i-vector extractor."""
