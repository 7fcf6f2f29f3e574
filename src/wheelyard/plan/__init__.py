"""Sets the matrix against the store: what is there, what is missing, and what cannot exist."""
