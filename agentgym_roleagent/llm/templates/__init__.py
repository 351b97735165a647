"""Between conversations and a local model's tokens, by its chat template."""
