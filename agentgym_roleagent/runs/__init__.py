"""Settings, recipes, and the folders of runs and evaluations. Nothing here needs torch."""
