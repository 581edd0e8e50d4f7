"""Graphs as documents: the `.sdflow` format, and pictures."""

from sdflow.files.disk import read_graph, read_text, write_atomically, write_graph, write_text
from sdflow.files.reading import loads, parse_json
from sdflow.files.spec import FORMAT_VERSION, FileError, UnknownNode
from sdflow.files.writing import dumps

__all__ = [
    "FORMAT_VERSION",
    "FileError",
    "UnknownNode",
    "dumps",
    "loads",
    "parse_json",
    "read_graph",
    "read_text",
    "write_atomically",
    "write_graph",
    "write_text",
]
