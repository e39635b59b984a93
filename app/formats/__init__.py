"""Values as JSON, XML, numbers and text, and the three formats of a schema registry."""
