"""The planners that learn nothing: the ones that `radrl` has to beat."""
