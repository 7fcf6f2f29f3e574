"""A source as a folder of files: fetched, patched, and read for what its kernels include."""
