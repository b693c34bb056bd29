"""Compiles a sentence encoder once and runs it on batches of different shapes."""
