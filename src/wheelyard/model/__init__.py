"""Values that every other part shares. They are part of install.py, so they run on Python 3.8."""
