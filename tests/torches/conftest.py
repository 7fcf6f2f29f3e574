from support.real_fixtures import context, library, toolchain, users_venv  # noqa: F401
