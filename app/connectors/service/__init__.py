"""A service that flows call over HTTP, with its login."""
