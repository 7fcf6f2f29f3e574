from support.real_fixtures import context, toolchain  # noqa: F401
