"""DaCe's `Structure` data. Each member is an array of its own, named `whole.member`."""

from __future__ import annotations

from collections.abc import Iterator

from sdflow.frontend.dace.parts import Part, no_counterpart, quoted

_DEEPEST = 16


class Structures:
    """The descriptors of one SDFG. A view of a structure is another name for it."""

    def __init__(self, sdfg: Part) -> None:
        self.descriptors: dict[str, Part] = {}
        self.views: set[str] = set()
        self._wholes: set[str] = set()
        self._shown: dict[str, str] = {}
        for name, descriptor in sdfg.get("_arrays").items():
            self._add(name, descriptor)

    def _add(self, name: str, descriptor: Part) -> None:
        if descriptor.type == "StructureView":
            self.views.add(name)
        elif descriptor.type == "Structure":
            self._wholes.add(name)
            for member, inner in descriptor.get("members").pairs():
                self._add(f"{name}.{member.of(str)}", inner)
        else:
            self.descriptors[name] = descriptor

    def show(self, view: str, name: str) -> None:
        if self._shown.setdefault(view, name) != name:
            raise no_counterpart(f"the view {quoted(view)}, which shows several structures")

    def resolved(self, name: str) -> str:
        """The name without views in it."""
        for _ in range(_DEEPEST):
            first, dot, rest = name.partition(".")
            if first not in self._shown:
                break
            name = self._shown[first] + dot + rest
        return name

    def __contains__(self, name: str) -> bool:
        return self.resolved(name) in self._wholes

    def members(self, name: str) -> Iterator[str]:
        """What to add to a name to reach each array in it: `.a`, `.inner.b`, or nothing if it is an array."""
        whole = self.resolved(name)
        if whole not in self._wholes:
            yield ""
        yield from (member.removeprefix(whole) for member in self.descriptors if member.startswith(f"{whole}."))
