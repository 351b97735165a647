"""What `roleagent report` does: diagnose a run, and show it in one HTML file."""
