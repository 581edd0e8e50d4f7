"""Array semantics that the front ends share: views, broadcasting, indexing, promotion and assignment."""
