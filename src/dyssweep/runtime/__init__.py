"""Child processes, the single-machine Ray that runs in one, and the resources that its workers are allocated."""
