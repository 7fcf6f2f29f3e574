"""Sets up a repository, and checks that setup: `init` and `check`."""
