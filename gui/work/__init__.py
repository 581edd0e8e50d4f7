"""Everything that can take long, done in child processes so that the window never waits."""
