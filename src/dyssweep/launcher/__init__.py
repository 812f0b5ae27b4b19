"""A launch: running the pending trials of a plan, storing their events, and reporting progress."""
