"""Changes the store. Holds the credential, and runs no package code."""
