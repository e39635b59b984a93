"""Trying one message on a flow: what is asked and answered. `testing/trial/` does the work."""
