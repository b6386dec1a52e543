"""Training runs and the search for hyper-parameters, here or on a Ray cluster."""
