"""Learning from given text: the warm start, and the judge."""
