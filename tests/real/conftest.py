import shutil

from support.real_fixtures import context, library, toolchain, users_venv  # noqa: F401

from wheelyard.system.cache import Cache


def pytest_configure(config):
    """Takes the wheels that the tests build out of the user's cache, but only once no worker can be using them."""
    if hasattr(config, "workerinput"):
        return
    wheels = Cache.from_environment().root / "wheels"
    before = set(wheels.glob("*"))

    @config.add_cleanup
    def delete_new_wheels():
        for folder in set(wheels.glob("*")) - before:
            shutil.rmtree(folder)
