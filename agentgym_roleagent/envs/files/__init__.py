"""Reads users' data files as people save them, and keeps what is built from them."""
