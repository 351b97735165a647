"""All of a local model that needs torch."""
