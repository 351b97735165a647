"""The trainer behind `roleagent train`. It needs the `train` extra."""

from agentgym_roleagent._support import require_extra

require_extra("train", "safetensors", "tomli_w", "torch", "transformers")
