"""The judge as a model: its examples, their labels, its scores, and how it is loaded."""
