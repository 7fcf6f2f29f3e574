from support.real_fixtures import context, users_venv  # noqa: F401
