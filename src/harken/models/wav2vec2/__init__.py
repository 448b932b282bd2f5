"""CTC models from the Hugging Face hub that take samples: wav2vec 2.0, HuBERT and their like."""
