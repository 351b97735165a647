"""Loading a model, placing it on a device, and its forward pass."""
