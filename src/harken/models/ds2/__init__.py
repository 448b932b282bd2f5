"""DeepSpeech2: convolutions, recurrent layers and a CTC head."""
