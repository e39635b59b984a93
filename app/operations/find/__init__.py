"""Where the messages of a key are. Nothing here runs, or keeps anything, until someone asks."""
