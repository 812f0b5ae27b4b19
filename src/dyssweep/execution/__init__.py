"""Running trials on Ray Tune: scheduling, dispatch and retries, and the local executor."""
