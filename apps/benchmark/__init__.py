"""Measures Supple beside its peers, in one process, on results that were checked first."""
