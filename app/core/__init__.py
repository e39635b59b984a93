"""What every other package uses: errors, logs, health, limits, and how a message waits."""
