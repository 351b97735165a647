"""Adapters for other RL libraries. Each submodule needs the extra of its name."""
