"""Error counting and statistical analysis of results tables. Imports neither torch nor Ray nor MLflow."""
