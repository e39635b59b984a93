"""Looking at flows, and acting on them."""
