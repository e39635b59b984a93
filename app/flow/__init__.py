"""Flows: lists of steps that are run on one message."""
