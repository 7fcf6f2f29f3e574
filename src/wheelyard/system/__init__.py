"""The machine: its processes, files, cache, memory and network settings."""
