"""`roleagent proxy`: records, and can edit, what passes between an agent and its model's server."""
