"""Routers that run in the agent: the exact policies, and Mistill, which learns them."""
