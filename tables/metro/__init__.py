"""Metro: messages that are parked on lines, and taken again by their correlation."""
