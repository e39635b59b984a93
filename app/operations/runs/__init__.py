"""What operators see of the runs of durable flows, and what they can do to them."""
