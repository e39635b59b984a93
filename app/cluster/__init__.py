"""What the workers of one deployment share: pauses, rates, and questions to each other."""
