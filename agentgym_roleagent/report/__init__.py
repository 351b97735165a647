"""Reads run folders, compares them, and writes a page about one."""

MEGABYTES = 50
"""The usual room for episodes in a report's page."""
