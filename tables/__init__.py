"""The changelog tables: their commands, keys and rules."""
