"""Announce training jobs to the controller, or try them without one."""
