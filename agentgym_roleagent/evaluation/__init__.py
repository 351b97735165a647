"""What `roleagent eval` does: play a split once with some agent, and sum it up."""
