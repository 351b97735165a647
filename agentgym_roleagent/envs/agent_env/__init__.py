"""An env made of a user's own agent, which asks the policy as it would ask a server."""
