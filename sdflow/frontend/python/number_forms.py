"""The types of numbers, Python's and NumPy's, and which of them holds the values of another."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import reduce

import numpy as np

from sdflow.frontend.arrays.values import Number, Value, as_number, python_type
from sdflow.ir import Const, DType, Scalar, const
from sdflow.ir.dtypes import BOOL, kind_of
from sdflow.ir.scalar import promoted

_MOST_CONSTANTS = 4
_KINDS = "bifc"


@dataclass(frozen=True)
class NumberForm:
    """A type of number. For Python's own, `constants` lists all that it can be, if they are known and few."""

    dtype: DType
    weak: bool
    constants: frozenset[Const] | None = None

    @classmethod
    def of(cls, value: Value) -> NumberForm:
        number = as_number(value)
        if number.weak and isinstance(number.tree, Const):
            return cls(number.dtype, True, frozenset([number.tree]))
        return cls(number.dtype, number.weak, number.constants if isinstance(number, OneOf) else None)

    @property
    def type(self) -> tuple[DType, bool]:
        return self.dtype, self.weak

    def number(self, tree: Scalar) -> Number:
        return OneOf(tree, True, constants=self.constants) if self.constants else Number(tree, self.weak)

    def joined(self, other: NumberForm) -> NumberForm:
        """With the constants of another form of this type."""
        constants = self.constants and other.constants and self.constants | other.constants
        return replace(self, constants=constants if constants and len(constants) <= _MOST_CONSTANTS else None)

    def holds(self, other: NumberForm) -> bool:
        """Whether this dtype has each of the other's values exactly."""
        own, theirs = (kind_of(form.dtype).replace("u", "i") for form in (self, other))
        if self.dtype == other.dtype or _KINDS.index(own) < _KINDS.index(theirs):
            return self.dtype == other.dtype
        if other.constants:
            return all(_is_exact(constant.value, self.dtype) for constant in other.constants)
        return bool(np.can_cast(other.dtype, self.dtype)) and not (theirs == "i" != own and other.dtype.itemsize == 8)


@dataclass(eq=False)
class OneOf(Number):
    """A Python number that is one of a few constants."""

    constants: frozenset[Const] = frozenset()


def _is_exact(value: complex, dtype: DType) -> bool:
    try:
        return bool(const(value, dtype).value == value or value != value)
    except OverflowError:
        return False


def holder_of(forms: Iterable[NumberForm]) -> NumberForm | None:
    """The one among some types that holds all their values. NumPy's are preferred."""
    forms = sorted(forms, key=lambda form: form.weak)
    holder = next((form for form in forms if all(map(form.holds, forms))), None)
    return holder and NumberForm(holder.dtype, holder.weak)


def promoted_form(forms: Iterable[NumberForm]) -> NumberForm:
    """The type that an operation on numbers of these types computes in."""
    forms = list(forms)
    dtype = promoted([python_type(form.dtype)() if form.weak else const(0, form.dtype) for form in forms])
    return NumberForm(dtype, all(form.weak for form in forms))


def covering(*forms: NumberForm) -> NumberForm:
    """A type that holds all values of the forms, or else all but the largest integers."""
    if len({form.type for form in forms}) == 1:
        return reduce(NumberForm.joined, forms)
    strong = promoted_form(NumberForm(form.dtype, False) for form in forms)
    return holder_of(forms) or NumberForm(strong.dtype, all(form.weak for form in forms))


FLAG = NumberForm(BOOL, True)
