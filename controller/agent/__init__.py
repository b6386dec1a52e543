"""The agent's side: its process, and the questions that it is asked."""
