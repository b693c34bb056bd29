"""Exports the field models: the kinds that people deploy most, in the zoo's layout."""

import os

os.environ["HF_HUB_DISABLE_TELEMETRY"] = "1"
