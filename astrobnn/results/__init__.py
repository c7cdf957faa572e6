"""What a fit leaves: the `Posterior`, and its tables, files and figures."""
