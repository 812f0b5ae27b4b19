"""What `ray up` and `ray down` do in an AWS account for `cluster.yaml`. It runs only on the launcher's machine."""
