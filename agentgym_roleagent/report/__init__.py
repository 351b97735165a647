"""Reads run folders, and compares them."""
