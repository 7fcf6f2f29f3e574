"""The values that all of wheelyard shares. They are part of install.py, so they must run on Python 3.8."""
