"""An env made of a user's Python functions."""
