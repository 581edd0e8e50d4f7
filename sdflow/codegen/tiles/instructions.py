"""The inline PTX of `wgmma`, which names each register of its result and so differs with the width."""

from __future__ import annotations

from sdflow.codegen.spelling import ctype
from sdflow.codegen.writer import Writer
from sdflow.ir import DType
from sdflow.ir.dtypes import dtype_name

_PTX_TYPES = {"float16": "f16", "bfloat16": "bf16"}


def define_wgmma(out: Writer, dtype: DType, columns: int) -> None:
    """Specialise `sd::Wgmma` of tile_device.h, for a left operand in shared memory and for one in registers."""
    count, kind = columns // 2, _PTX_TYPES[dtype_name(dtype)]
    adds, turned_a, turned_b, b, *a = (f"%{count + at}" for at in range(8))
    results = ", ".join(f"%{at}" for at in range(count))
    outputs = ", ".join(f'"+f"(c[{at}])' for at in range(count))
    forms = {
        "uint64_t": (f"{a[0]}, {b}, adds, 1, 1, {turned_a}", '"l"(a)'),
        "const unsigned*": (f"{{{', '.join(a)}}}, {b}, adds, 1, 1", ", ".join(f'"r"(a[{at}])' for at in range(4))),
    }
    out.line()
    out.line("#ifdef __CUDACC__")
    with out.block(f"template <> struct sd::Wgmma<{ctype(dtype)}, {columns}>", ";"):
        for left, (operands, inputs) in forms.items():
            out.line("template <int TurnedA, int TurnedB>")
            with out.block(f"static SD_DEVICE void start(float* c, {left} a, uint64_t b, int adds)"):
                out.line(f'asm volatile("{{ .reg .pred adds; setp.ne.b32 adds, {adds}, 0; "')
                out.line(f'    "wgmma.mma_async.sync.aligned.m64n{columns}k16.f32.{kind}.{kind} "')
                out.line(f'    "{{{results}}}, {operands}, {turned_b}; }}"')
                out.line(f"    : {outputs}")
                out.line(f'    : "r"(adds), "n"(TurnedA), "n"(TurnedB), "l"(b), {inputs});')
    out.line("#endif")
