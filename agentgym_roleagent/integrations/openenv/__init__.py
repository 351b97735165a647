"""OpenEnv's servers as Gymnasium envs, and ours as its servers. See docs/other-envs.md."""

from agentgym_roleagent._support import require_extra

require_extra("openenv", "openenv", "uvicorn", "websockets")

from agentgym_roleagent.integrations.openenv.remote import RemoteEnv  # noqa: E402
from agentgym_roleagent.integrations.openenv.server import serve  # noqa: E402

__all__ = ["RemoteEnv", "serve"]
