"""Replays and reprocessing that are under way, and the audit log, in the dead letters' table."""
