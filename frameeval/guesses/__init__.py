"""What the tracer guesses from real objects. A stored capture asks too, without the tracer."""
