"""What a worker hands back when it has made the next graph."""

from typing import NamedTuple


class Revision(NamedTuple):
    """A graph's text from a worker. With a `question`, it is taken only if the user gives the `answer`."""

    text: str
    remark: str = ""
    question: str = ""
    answer: str = ""
