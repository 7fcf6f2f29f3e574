"""Facts about torch, CUDA and conda-forge, kept as data in platforms.toml and conda-lock.json."""
