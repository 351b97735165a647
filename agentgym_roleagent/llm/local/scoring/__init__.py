"""The log-probs of given replies, over prefix trees."""
