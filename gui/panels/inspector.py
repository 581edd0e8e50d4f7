"""The properties of the selected element, or of the graph."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

from sdflow import ir
from sdflow.gui.model import declaring, ports
from sdflow.gui.model.document import Document
from sdflow.gui.model.values import fits_one_line
from sdflow.gui.panels.forms import Form, Section, Slot
from sdflow.gui.panels.scheduling import store_elsewhere, take_step
from sdflow.gui.panels.widgets import Panel, column, fill, label, row, scrolled
from sdflow.gui.units import counted
from sdflow.ir.declarations import declared, properties_of
from sdflow.ir.dtypes import BOOL, FLOAT32
from sdflow.ir.parsing import parse_scalar
from sdflow.transformations import SetSchedule

_SHOWN_ELSEWHERE = (
    "id",
    "label",
    "location",
    "tensors",
    "symbols",
    "defaults",
    "history",
    "sources",
    "notes",
    "next_id",
)
_MOST_CHOICES = 200


class Inspector(Panel):
    def __init__(self, document: Document) -> None:
        super().__init__()
        self._document, self.form = document, Form()
        self._title, self._place = label(role="title"), label(role="muted")
        self._shown: tuple[object, ...] = ()
        fill(self, "column", scrolled(column(row(self._title, None, self._place), self.form, None, margin=11, gap=10)))
        document.selection_changed.connect(self._follow)
        document.changed.connect(self._follow)

    def _follow(self) -> None:
        selected = self._document.selected
        element = selected[0] if selected else self._document.graph
        owner = element.owner_of(element.name) if isinstance(element, ir.Access) else None
        if self._shown == (element, len(selected), owner):
            self.form.refresh()
            return
        self._shown = element, len(selected), owner
        several = len(selected) > 1
        self._title.setText(
            counted(len(selected), "element") if several else _KINDS.get(type(element), type(element).__name__)
        )
        self._place.setText("" if several else "  ".join(filter(None, (str(element.location or ""), f"#{element.id}"))))
        self.form.show_sections(lambda: () if several else self._sections(element))

    def _sections(self, element: ir.Element) -> Iterator[Section]:
        slots = [
            self._slot(element, name, field.hint)
            for name, field in properties_of(type(element)).items()
            if name not in (*_SHOWN_ELSEWHERE, *element.CHILDREN) and declared(field.hint).kind != "element"
        ]
        title = self._slot(element, "label", str)
        if isinstance(element, ir.Access):
            yield from self._access_sections(element, slots[0], title)
        elif isinstance(element, ir.Edge):
            memlet, port = slots
            yield Section("", [*memlet.fields(ir.Memlet)[1:], port, title] if element.memlet.subset else [title])
        else:
            flat = [slot for slot in slots if _is_flat(slot.hint)]
            yield Section("", [*flat, title, *(slot for slot in slots if slot not in flat)])
            if (
                isinstance(element, ir.Block)
                and isinstance(element.parent, ir.StateGraph)
                and element.parent.transitions
            ):
                yield Section("Control flow", [self._start_slot(element, element.parent)])

    def _slot(self, element: ir.Element, name: str, hint: Any) -> Slot:
        def change(value: Any) -> None:
            if (
                name == "schedule"
                and isinstance(element, ir.Map)
                and take_step(self._document, SetSchedule(value), element.id)
            ):
                return
            self._document.edit(f"Change {name}", lambda: declaring.set_property(element, name, value))

        def parse(text: str, old: ir.Scalar | None) -> ir.Scalar:
            if isinstance(element, ir.Tasklet):
                return ports.parse_tasklet(element, text)
            combiner = getattr(element, "combiner", None)
            dtype = BOOL if name == "condition" else combiner.dtype if combiner else None
            return parse_scalar(text, tensors=ports.visible_tensors(element), dtype=dtype)

        return Slot(name, hint, lambda: getattr(element, name), change, parse, lambda: _combined_dtype(element))

    def _start_slot(self, block: ir.Block, body: ir.StateGraph) -> Slot:
        def change(first: bool) -> None:
            others = tuple(other for other in body.blocks if other is not block)
            blocks = (block, *others) if first else (*others, block)
            self._document.edit("Change the start", lambda: declaring.set_property(body, "blocks", blocks))

        return Slot("starts_here", bool, lambda: body.blocks[0] is block, change)

    def _access_sections(self, access: ir.Access, name: Slot, title: Slot) -> Iterator[Section]:
        document, owner = self._document, access.owner_of(access.name)
        names = list(ports.visible_tensors(access))
        which = replace(name, name="tensor", choices=names if len(names) <= _MOST_CHOICES else ())
        if owner is None:
            yield Section("", [which, title])
            return

        def redeclare(tensor: ir.Tensor) -> None:
            if not store_elsewhere(document, owner, access.name, tensor):
                document.edit("Change a tensor", lambda: declaring.set_tensor(owner, access.name, tensor))

        def recast(role: declaring.Role) -> None:
            document.edit("Change a role", lambda: declaring.set_role(document.graph, access.name, role))

        fields = Slot("", ir.Tensor, lambda: owner.tensors[access.name], redeclare).fields(ir.Tensor)
        fields.sort(key=lambda slot: not _is_flat(slot.hint))
        role = Slot("role", declaring.Role, lambda: declaring.role_of(document.graph, access.name), recast)
        yield Section("", [*fields[:3], *[role] * (owner is document.graph), *fields[3:]])
        yield Section("This node", [which, title])


_KINDS: dict[type, str] = {ir.Access: "Tensor", ir.Edge: "Memlet", ir.StateGraph: "Body"}


def _is_flat(hint: Any) -> bool:
    """Whether a property's rows need no heading of their own."""
    what = declared(hint)
    if what.kind == "list":
        return fits_one_line(hint)
    return what.kind != "record" or what.of is ir.Combiner


def _combined_dtype(element: ir.Element) -> ir.DType:
    if isinstance(element, ir.Edge):
        tensor = ports.tensor_at(element, element.memlet.tensor)
        return tensor.dtype[0] if tensor and tensor.dtype.names else tensor.dtype if tensor else FLOAT32
    return (
        next(iter(ports.port_dtypes(element, reading=True).values()), FLOAT32)
        if isinstance(element, ir.Node)
        else FLOAT32
    )
