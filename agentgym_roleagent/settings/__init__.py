"""The settings of runs and evaluations, and the built-in recipes."""
