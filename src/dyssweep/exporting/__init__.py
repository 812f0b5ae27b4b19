"""Exporting a trained adapter, and transcribing with it."""
