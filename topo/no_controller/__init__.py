"""A fat tree whose switches route for themselves."""
