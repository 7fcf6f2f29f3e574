"""The installer's side: reads an environment, picks a wheel for it, and finds what does not fit."""
