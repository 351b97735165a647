"""EditAct: judge an agent's turn before it is executed, and replace it if it is noisy.

`MODES` holds the values that the `mode` of `EditActMiddleware` and `wrappers.EditAct` can take.
docs/wrappers.md describes each.
"""

from agentgym_roleagent.editing.aewm import AEWM
from agentgym_roleagent.editing.editor import MODES
from agentgym_roleagent.editing.middleware import EditActMiddleware
from agentgym_roleagent.editing.report import EditReport, best_episode

__all__ = ["AEWM", "MODES", "EditActMiddleware", "EditReport", "best_episode"]
