"""Specifying, training and scoring trials on one device."""
