"""Writes and updates of single elements."""

from __future__ import annotations

from sdflow.analysis.gpu.parts import Part
from sdflow.codegen.cuda.cursor import KernelCursor
from sdflow.codegen.spelling import Code
from sdflow.ir import Assign, Combiner, Load, Storage


def assign(here: KernelCursor, part: Part, value: Code | None = None) -> None:
    """An assignment, or the same with another value."""
    statement = part.statement
    assert isinstance(statement, Assign)
    combiner, place = statement.target.wcr, here.places[statement.target.name].placement
    if combiner and combiner.operator and place.storage == Storage.REGISTER and part not in here.diverted:
        target = here.stored(statement.element)
        here.out.line(f"{target} = {here.scalar(combiner.combined(target, value or statement.value))};")
        return
    value = value or here.scalar(statement.value)
    if part in here.diverted:
        array, slot = here.diverted[part]
        here.out.line(f"{array}[{here.index(slot)}] = {value};")
    elif combiner is None:
        here.out.line(f"{here.stored(statement.element)} = {value};")
    else:
        update(here, statement.element, combiner, value, atomic=part in here.analysis.reductions.atomic)


def update(here: KernelCursor, element: Load, combiner: Combiner, value: Code, *, atomic: bool) -> None:
    place, target = here.places[element.tensor], here.stored(element)
    in_registers = place.placement.storage == Storage.REGISTER
    if not combiner.reorderable or (in_registers and combiner.operator):
        here.out.line(f"{target} = {here.scalar(combiner.combined(target, value))};")
        return
    name = here.function.combiners[combiner]
    if place.run:
        here.out.line(f"{place.run}.add({here.offset(element)}, {value});")
    elif in_registers:
        here.out.line(f"{target} = {name}::combine({target}, {value});")
    elif atomic:
        here.out.line(f"{name}::atomic(&{target}, {value});")
    else:
        here.out.line(f"sd::update<{name}>({target}, {value});")
