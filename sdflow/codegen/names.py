"""Identifiers for generated code: the user's own where C++ and CUDA allow it, and never two alike."""

from __future__ import annotations

import re
import unicodedata

_KEYWORDS = """
    alignas alignof and and_eq asm auto bitand bitor bool break case catch char class co_await co_return co_yield
    compl concept const const_cast consteval constexpr constinit continue decltype default delete do double
    dynamic_cast else enum explicit export extern false float for friend goto if import inline int long module mutable
    namespace new noexcept not not_eq nullptr operator or or_eq private protected public register reinterpret_cast
    requires restrict return short signed sizeof static static_assert static_cast struct switch template this
    thread_local throw true try typedef typeid typename typeof union unsigned using virtual void volatile while xor
    xor_eq defined
"""
_PREDEFINED = """
    assert errno i386 linux unix main stdin stdout stderr offsetof alloca complex major minor math_errhandling
    threadIdx blockIdx blockDim gridDim warpSize dim3 std sd rt tensors symbols entry
"""
_RESERVED = frozenset((_KEYWORDS + _PREDEFINED).split())

# What a header may have taken: macros in capitals, type names, and the prefixes of our headers and of the toolkits'.
_LOOKS_TAKEN = re.compile(r"[A-Z][A-Z0-9]{2,}|[A-Z][A-Z0-9]*_\w*[A-Z]\w*|.*_t|(sdflow_|omp_|cuda[A-Z]).*")


class Names:
    """Hands out the identifiers of one source file."""

    def __init__(self) -> None:
        self._of_user: dict[str, str] = {}
        self._taken: set[str] = set()
        self._numbered: dict[str, int] = {}

    def __getitem__(self, name: str) -> str:
        """The identifier of a tensor, symbol or index: always the same one for the same name."""
        if name not in self._of_user:
            self._of_user[name] = self.fresh(name)
        return self._of_user[name]

    def own(self, hint: str) -> str:
        """An identifier for the generator's own use in many scopes, which no name of the user's can be."""
        return self[f" {hint}"]

    def fresh(self, hint: str) -> str:
        """An identifier that resembles `hint` and is given to nothing else."""
        stem = _plain(hint)
        name = stem + "_" if stem in _RESERVED or _LOOKS_TAKEN.fullmatch(stem) else stem
        while name in self._taken:
            self._numbered[stem] = self._numbered.get(stem, 1) + 1
            name = f"{stem}_{self._numbered[stem]}"
        self._taken.add(name)
        return name


def _plain(text: str) -> str:
    """ASCII letters, digits and single underscores, starting with a letter."""
    spelled = "".join(_spell(character) for character in unicodedata.normalize("NFKD", text))
    name = re.sub(r"[^A-Za-z0-9]+", "_", spelled).strip("_")
    return name if name[:1].isalpha() else "v" + name


def _spell(character: str) -> str:
    if character.isascii():
        return character
    words = unicodedata.name(character, "").split()
    return words[-1].lower() if words[:1] == ["GREEK"] else ""
