"""The weights under training, and all that changes them. It knows no algorithm."""
