"""A transducer: an encoder, a predictor and a joint network, with a CTC head beside them."""
