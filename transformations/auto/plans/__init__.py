"""Plans: small plain data that says how a top-level map is to run, applied through the public transformations."""
