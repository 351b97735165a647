"""Runs slow or thread-unsafe engines in a bounded pool of worker processes."""

from agentgym_roleagent.envs.workers.session import TIMEOUT, Session

__all__ = ["TIMEOUT", "Session"]
