"""The Whisper model family."""
