"""Whisper, from the Hugging Face hub."""
