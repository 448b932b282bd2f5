"""A whole family that the package does not know: its own front end, network and tester."""
