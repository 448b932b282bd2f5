"""NVIDIA's Parakeet: a FastConformer with a CTC head or a token-and-duration transducer."""
