"""Facts about torch, CUDA and Linux, kept as data in platforms.toml."""
