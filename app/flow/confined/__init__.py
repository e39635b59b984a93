"""Schemas and stylesheets. Their libraries cannot be interrupted, so they run in subprocesses."""
