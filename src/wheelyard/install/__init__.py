"""What `wheelyard install` adds to the installer: requirements files, local builds and the sandbox."""
