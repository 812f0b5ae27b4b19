"""The cluster's side: the Ray Job that runs on the head, and what its workers need on their nodes."""
