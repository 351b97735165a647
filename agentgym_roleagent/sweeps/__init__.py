"""Many runs as one experiment: arms of settings, each with several seeds."""
