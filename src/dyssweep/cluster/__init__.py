"""Running a sweep as a Ray Job. `client` runs on the launcher's machine, and `head` on the cluster."""
