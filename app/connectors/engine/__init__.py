"""The client of a Camunda-7-style process engine."""
