"""Reads run folders, compares them, and writes a page about one."""
