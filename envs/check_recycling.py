"""Run the conformance suite on an env of your own. It needs the `conformance` extra.

python envs/check_recycling.py
"""

import gymnasium

from agentgym_roleagent.conformance import check_conformance

if __name__ == "__main__":
    # For an env with no expert(), pass solution=, a function from a task to commands that win it.
    check_conformance(lambda: gymnasium.make("recycling:Recycling-v0"))
    print("Recycling-v0 keeps the contract.")
