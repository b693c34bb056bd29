"""Supple on Ray: `serve` is the server as a Serve application, and `data` a Data job."""
