"""Keeping packets moving: which links work, what each switch holds, and which rule to change next."""
