"""Speech translation: U2 for the translation, with the transcript as a second task."""
