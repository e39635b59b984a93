"""The configuration file: its model, and errors that name the file, the line and the fix."""
