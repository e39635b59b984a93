"""What an operator can see and do, for the API, the console and the CLI alike. It has no HTTP."""
