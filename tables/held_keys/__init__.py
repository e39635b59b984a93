"""The keys that failed messages hold under `keep-order`, and their storage on `<topic>-held`."""
