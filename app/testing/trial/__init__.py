"""`metroline try`: one message in the simulator, with a record of what each step does."""
