"""From other notations to graphs."""
