"""What the processes share: settings, HTTP access, and the agent's messages."""
