"""Other people's indexes, downloads, repositories and folders."""
