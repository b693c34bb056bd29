"""Timing and profiles, for `supple bench`."""
