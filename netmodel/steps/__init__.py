"""What each job's step takes: the evaluator, and the goal that all choices serve."""
