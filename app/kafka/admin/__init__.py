"""Asking a cluster about its topics and groups, and creating topics."""
