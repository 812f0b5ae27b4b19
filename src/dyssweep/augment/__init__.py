"""Augmentations of training audio, which are configured as data and reproducible from a seed."""
