"""Making up inputs for a model: at realistic sizes to time it, and at odd ones to verify it."""
