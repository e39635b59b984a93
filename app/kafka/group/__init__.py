"""Being a member of a consumer group: assignment, hand-over, fetching and commits."""
