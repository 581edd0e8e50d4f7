"""The framework: sites, checks, edits and the history."""
