"""What planners are asked and what becomes of their answers: the problem, its score, the stages."""
