"""Value sources, guards, their evaluator and the per-code caches."""
