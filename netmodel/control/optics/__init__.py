"""Keeping the circuits as desired, and changing them stage by stage."""
