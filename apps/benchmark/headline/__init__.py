"""The headline figures: one run that writes their tables, the README's summary and a plot."""
