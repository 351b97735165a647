"""The folders of runs and evaluations: writing and reading them. Nothing here needs torch."""
