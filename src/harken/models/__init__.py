"""Model families: for each, a description that needs no PyTorch, and a network with its loss."""
