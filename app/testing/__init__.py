"""Flow cases: the real flows, retry rules and Metro rules, with no broker and no waiting."""
