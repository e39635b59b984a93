"""A schema registry, or schema files in its place."""
