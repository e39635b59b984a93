"""The topics, groups and rights that a configuration needs."""
