"""Generating replies, by transformers' layers or by vLLM."""
