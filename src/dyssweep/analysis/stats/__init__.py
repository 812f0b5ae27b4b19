"""Estimators and hypothesis tests. Equation numbers in docstrings refer to docs/statistical-method.md."""
