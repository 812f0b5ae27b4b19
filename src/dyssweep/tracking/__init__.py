"""MLflow tracking. The result files are the source of truth, and MLflow's runs are a view that can be rebuilt."""
