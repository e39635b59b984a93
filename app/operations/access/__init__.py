"""Who may see and do what. Every route reaches its operation through `guard.py`.

Operations call each other directly, and so work on whole messages.
"""
