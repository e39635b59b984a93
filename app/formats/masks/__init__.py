"""Hiding personal data in a message, in the texts that quote it, and through an edit."""
