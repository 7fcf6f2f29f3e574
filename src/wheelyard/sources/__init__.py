"""Fetches and reads sources: package indexes, downloads, git repositories and folders."""
