"""JavaScript files: the API that they see, and the sandbox that they run in."""
