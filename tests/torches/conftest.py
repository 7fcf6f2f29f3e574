from support.real_fixtures import context, library, no_kept_wheels, toolchain, users_venv  # noqa: F401
