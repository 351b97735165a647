"""Plays episodes of wrapped envs with a model, for training and for evaluation."""
