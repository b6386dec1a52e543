"""What an experiment is to run: the scenario, its variations, and what each seed draws from it."""
