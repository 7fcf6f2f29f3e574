"""Finds what a project's requirements stand for, and where its installer would look for them."""
