"""Hyperparameter search: proposing candidates with Optuna, pruning them, and selecting a winner."""
