"""An algorithm is a few functions, and a user's take the same places as the built-in ones."""
