"""Installs wheels into a user's environment.

A store's install.py is this folder and `model`. Both run on Python 3.8, and import only the standard library and
`packaging`.
"""
