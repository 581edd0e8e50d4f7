"""A DaCe state, as statements."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Callable, Mapping
from contextlib import nullcontext
from dataclasses import replace

from sdflow.frontend.arrays.views import squeezed, transposed
from sdflow.frontend.dace import values
from sdflow.frontend.dace.arrays import Container
from sdflow.frontend.dace.dtypes import dtype_of
from sdflow.frontend.dace.expressions import Meaning, Reader
from sdflow.frontend.dace.library import run_library_node
from sdflow.frontend.dace.namespace import MAX_DIMENSIONS, Namespace, lanes_of, layout_of, plain_name
from sdflow.frontend.dace.parts import Damaged, Part, no_counterpart, quoted
from sdflow.frontend.dace.tasklets import Port, run_tasklet
from sdflow.frontend.dace.updates import Update, copy, fill
from sdflow.frontend.dace.wiring import Wire, data_of
from sdflow.ir import Map, Schedule
from sdflow.symbolic import ZERO, Range

# Any other schedule, such as an FPGA's, is inferred again.
_SCHEDULES = {
    **dict.fromkeys(("GPU_Device", "GPU_Persistent", "GPU_ThreadBlock"), Schedule.GPU_THREAD),
    "Sequential": Schedule.SEQUENTIAL,
    "Unrolled": Schedule.UNROLLED,
    "CPU_Multicore": Schedule.CPU_THREAD,
}
_LONGEST_UNROLLED = 64

Connected = tuple[Container, Container]
"""The array at a connector, and the part of it that the memlet names."""
Inline = Callable[[Namespace, Reader, Part, Mapping[str, Connected]], None]
"""Writes a nested SDFG, given the arrays at its connectors."""


class Dataflow:
    def __init__(self, space: Namespace, state: Part, inline: Inline) -> None:
        self.space, self.build, self.inline = space, space.build, inline
        self.wiring = space.survey.wiring(state)
        self._views: dict[Part, Container] = {}
        self._view_wires = {node: self._view_wire(node) for node in self.wiring.nodes.values() if self._is_view(node)}
        self._naming = set(self._view_wires.values())
        self._transients: dict[Part | None, dict[str, None]] = defaultdict(dict)
        for name in (*map(data_of, self.wiring.nodes.values()), *(wire.data for wire in self.wiring.wires)):
            if name in space.descriptors and name not in space.arrays and space.descriptors[name].type != "ArrayView":
                self._transients[self._owner(name)][name] = None

    def run(self) -> None:
        self._scope(None, self.space.reader())

    def _scope(self, entry: Part | None, reader: Reader) -> None:
        for name in self._transients[entry]:
            self._allocate(name, reader, private=entry is not None)
        for node in self.wiring.members[entry]:
            if node in self._view_wires:
                with node.blamed():
                    self._array_at(node, reader)
        around = self.build.location
        for job in self.wiring.jobs(entry):
            with (job.part if isinstance(job, Wire) else job).blamed():
                self.build.location = (job.target if isinstance(job, Wire) else job).location or around
                if isinstance(job, Part):
                    self._node(job, reader)
                elif job not in self._naming:
                    self._copy(job, reader)
        self.build.location = around

    def _node(self, node: Part, reader: Reader) -> None:
        if node.type == "MapEntry":
            self._map(node, reader)
        elif node.type == "NestedSDFG":
            self.inline(self.space, reader, node, self._connected(node, reader))
        elif node.type != "AccessNode":
            inputs = {wire.target_port: self._port(wire, reader) for wire in self.wiring.into[node] if wire.data}
            outputs: dict[str, list[Port]] = defaultdict(list)
            for wire in (wire for wire in self.wiring.out_of[node] if wire.data):
                outputs[wire.source_port].append(self._port(wire, reader))
            (run_tasklet if node.type == "Tasklet" else run_library_node)(reader, node, inputs, dict(outputs))

    def _connected(self, node: Part, reader: Reader) -> dict[str, Connected]:
        wires = {wire.source_port: wire for wire in reversed(self.wiring.out_of[node]) if wire.data}
        wires |= {wire.target_port: wire for wire in self.wiring.into[node] if wire.data}
        connected = {}
        for port, wire in wires.items():
            if wire.data in self.space.structures:
                for member in self.space.structures.members(wire.data):
                    array = self.space.array(wire.data + member)
                    connected[port + member] = array, array
            else:
                connected[port] = self._whole(wire, reader), self._port(wire, reader).array
        return connected

    # ---- Data ----

    def _owner(self, name: str) -> Part | None:
        """The map of which each iteration has its own copy of a transient."""
        home = self.space.survey.home(name)
        is_scoped = self.space.descriptors[name].get("lifetime").of(str, "Scope") == "Scope"
        return home if home and home.type == "MapEntry" and is_scoped else None

    def _allocate(self, name: str, reader: Reader, *, private: bool) -> None:
        if name in self.space.arrays:
            return
        self.space.declare(name, reader, private=private)
        if name in self.space.survey.zeroed:
            array = self.space.arrays[name]
            is_early = self.space.survey.home(name) is None and not self.space.varies(array.tensor.symbols)
            with self.space.at_start() if is_early else nullcontext():
                fill(reader, array, ZERO)

    def _is_view(self, node: Part) -> bool:
        descriptor = self.space.descriptors.get(data_of(node) or "")
        return descriptor is not None and descriptor.type == "ArrayView" and data_of(node) not in self.space.arrays

    def _view_wire(self, node: Part) -> Wire | None:
        """The edge to the data that a view shows. Files need not mark it, and DaCe has rules to tell."""
        into = [w for w in self.wiring.into[node] if w.data and data_of(self.wiring.origin(w))]
        out_of = [w for w in self.wiring.out_of[node] if w.data and data_of(self.wiring.destination(w))]
        marked = [w for w in into if w.target_port == "views"] + [w for w in out_of if w.source_port == "views"]
        alone = [side[0] for side in (into, out_of) if len(side) == 1]
        return next(iter(marked + sorted(alone, key=lambda wire: wire.data == data_of(node))), None)

    def _array_at(self, node: Part, reader: Reader, through: tuple[Part, ...] = ()) -> Container:
        name = data_of(node)
        assert name is not None
        if node not in self._view_wires:
            return self.space.array(name)
        if node not in self._views:
            wire, descriptor = self._view_wires[node], self.space.descriptors[name]
            if wire is None or node in through:
                raise Damaged(f"The view {quoted(name)} shows no array.")
            is_target = wire.target is node
            other = self.wiring.origin(wire) if is_target else self.wiring.destination(wire)
            shown = self._member(other, wire) or self._array_at(other, reader, (*through, node))
            subset = self._subsets(wire)[not is_target]
            self._views[node] = view_of(shown.select(reader.ranges(subset)) if subset else shown, descriptor, reader)
        return self._views[node]

    def _member(self, node: Part, wire: Wire) -> Container | None:
        """The array that a memlet names, if the access node stands for a whole structure."""
        return self.space.array(wire.data) if (data_of(node) or "") in self.space.structures else None

    def _whole(self, wire: Wire, reader: Reader) -> Container:
        ends = self.wiring.origin(wire), self.wiring.destination(wire)
        node = next((end for end in ends if data_of(end) == wire.data), None)
        return self._array_at(node, reader) if node else self.space.array(wire.data)

    def _port(self, wire: Wire, reader: Reader) -> Port:
        array = self._whole(wire, reader)
        subset, update = wire.memlet.get("subset"), Update.of(wire.memlet.get("wcr"))
        selected = array.select(reader.ranges(subset)) if subset else array
        return Port(selected, update, wire.memlet.get("dynamic").of(bool, False))

    def _ends(self, wire: Wire) -> list[str]:
        """The data at both ends of a path. Of a structure, that is the member that the memlet names."""
        names = (data_of(end) or "" for end in (self.wiring.origin(wire), self.wiring.destination(wire)))
        return [wire.data if wire.data.startswith(f"{name}.") else name for name in names]

    def _subsets(self, wire: Wire) -> tuple[Part, Part]:
        """Those of the source and of the target, on a path between two access nodes."""
        own, other = wire.memlet.get("subset"), wire.memlet.get("other_subset")
        source, target = self._ends(wire)
        if wire.data not in (source, target):
            raise Damaged(f"The memlet of {quoted(wire.data)} joins two other arrays.")
        is_source = wire.memlet.get("is_data_src").of(bool, True) if source == target else wire.data == source
        return (own, other) if is_source else (other, own)

    def _copy(self, wire: Wire, reader: Reader) -> None:
        """The memlet's own subset says how much is copied."""
        if wire.target_port == "set":
            raise no_counterpart("references")
        subsets, nodes = self._subsets(wire), (self.wiring.origin(wire), self.wiring.destination(wire))
        if wire.data in self.space.structures:
            self._copy_structure(wire, reader)
            return
        arrays = (self._member(node, wire) or self._array_at(node, reader) for node in nodes)
        source, target = (a.select(reader.ranges(s)) if s else a for a, s in zip(arrays, subsets, strict=True))
        if subsets[0].key == "subset":
            source, target = _alike(source, target)
        else:
            target, source = _alike(target, source)
        copy(reader, source, target, Update.of(wire.memlet.get("wcr")))

    def _copy_structure(self, wire: Wire, reader: Reader) -> None:
        """Between a structure and its view, each member is copied onto itself, which is no work."""
        source, target = self._ends(wire)
        for member in self.space.structures.members(source):
            copy(reader, *_alike(self.space.array(source + member), self.space.array(target + member)))

    # ---- Maps ----

    def _map(self, entry: Part, reader: Reader) -> None:
        bounds: dict[str, Meaning] = {}
        for wire in self.wiring.into[entry]:
            if wire.data and wire.target_port and not wire.target_port.startswith("IN_"):
                value = reader.loaded(transposed(self._port(wire, reader).array, []), wire.data)
                is_index = values.is_integer(value)
                bounds[wire.target_port] = reader.index(value, plain_name(wire.target_port)) if is_index else value
        names, ranges = [name.of(str) for name in entry.get("params")], list(entry.get("range")["ranges"])
        if len(names) != len(ranges) or len(names) > MAX_DIMENSIONS:
            raise Damaged(f"A map has {len(names)} parameters and {len(ranges)} ranges.")
        self._nest(entry, reader.within(bounds), list(zip(names, ranges, strict=True)), _schedule(entry))

    def _nest(self, entry: Part, reader: Reader, axes: list[tuple[str, Part]], schedule: Schedule | None) -> None:
        """A range that uses an earlier parameter starts a map of its own."""
        ranges: dict[str, Range] = {}
        for name, part in axes:
            if any(other in re.findall(r"\w+", part[key].text) for other in ranges for key in ("start", "end", "step")):
                break
            if name in ranges:
                raise Damaged(f"A map has two parameters named {quoted(name)}.")
            if not isinstance(extent := reader.range(part), Range):
                raise no_counterpart("a map whose range has a tile size")
            ranges[name] = extent
        lengths = [extent.length.constant for extent in ranges.values()]
        if schedule == Schedule.UNROLLED and not all(n is not None and n <= _LONGEST_UNROLLED for n in lengths):
            schedule = Schedule.SEQUENTIAL
        with self.build.over(list(ranges.values()), list(map(plain_name, ranges)), schedule) as indices:
            node, inner = self.build.frames[-1].nest, reader.within(dict(zip(ranges, indices, strict=True)))
            if len(ranges) < len(axes):
                self._nest(entry, inner, axes[len(ranges) :], schedule if schedule and schedule.in_order else None)
            else:
                self._scope(entry, inner)
        assert isinstance(node, Map)
        if schedule == Schedule.GPU_THREAD and any(m.schedule == schedule for m in node.body.all(Map)):
            node.schedule = Schedule.GPU_BLOCK


def view_of(array: Container, descriptor: Part, reader: Reader) -> Container:
    """What a view, or an array of a nested SDFG, makes of the data that it is given."""
    layout = layout_of(descriptor, reader)
    if dtype_of(descriptor.get("dtype")) != array.dtype:
        raise no_counterpart(f"a view of {array.tensor.name} as another type", "Convert it with astype.")
    return replace(array.viewed(*layout), lanes=lanes_of(descriptor, reader))


def _alike(lead: Container, other: Container) -> tuple[Container, Container]:
    """Both in the shape of the first. The second may have room to spare."""
    shape = squeezed(lead).shape
    if lead.size != other.size and lead.ndim == other.ndim and set(lead.long_axes) < set(other.long_axes):
        return squeezed(lead), squeezed(replace(other, shape=lead.shape))
    return squeezed(lead), replace(other.reshaped(shape), shape=shape)


def _schedule(entry: Part) -> Schedule | None:
    name = entry.get("schedule").member_name
    is_unrolled = entry.get("unroll").of(bool, False) and name in ("Default", "Sequential")
    return Schedule.UNROLLED if is_unrolled else _SCHEDULES.get(name)
