"""The launcher's side of a cluster: connecting, submitting a job, and fetching its results."""
