"""The document and the edits to it. Nothing here is a widget."""
