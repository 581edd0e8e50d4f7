"""Random expressions, formats and schedules."""

from sdflow.api.index_schedule import apply_schedule
from sdflow.errors import Refused
from sdflow.frontend.index import parse
from sdflow.frontend.index.notation import walk
from tests.frontend.index.packing import Problem

FORMATS = {1: ["s"], 2: ["ds", "ds", "ss", "sd", "uq"], 3: ["sss", "dss", "dds", "ssd", "sds", "dsd", "ucq", "duq"]}
KERNELS = [
    "y(i) = A(i,j) * x(j)",
    "y(j) = A(i,j) * x(i)",
    "C(i,k) = A(i,j) * B(j,k)",
    "C(i,j) = A(i,j) * B(i,k) * D(k,j)",
    "C(i,j) = A(i,j,k) * x(k)",
    "C(i,j,l) = A(i,j,k) * B(k,l)",
    "C(i,j) = A(i,k,l) * B(k,j) * D(l,j)",
    "C(i,j) = A(i,j) + x(j)",
    "C(i,j) = A(i,j) + A(j,i)",
    "y(i) = A(i,i) * x(i)",
    "y(i) += A(i,j) * y(j)",
]


def pick(rng, options):
    return options[rng.integers(len(options))]


def random_expression(rng):
    if rng.random() < 0.4:
        return pick(rng, KERNELS)
    modes = {name: rng.choice([0, 1, 2, 3], p=[0.05, 0.3, 0.5, 0.15]) for name in "ABDE"}
    used = []

    def part(depth):
        if depth and rng.random() < 0.75:
            return f"({pick(rng, ['', '', '', '-'])}{part(depth - 1)} {pick(rng, '***+-')} {part(depth - 1)})"
        if used and rng.random() < 0.08:
            return pick(rng, "23")
        name = pick(rng, "ABDE")
        indices = rng.choice(list("ijk"), modes[name], replace=rng.random() < 0.1)
        used.extend(indices)
        return f"{name}({','.join(indices)})"

    value = part(rng.integers(1, 3))
    kept = [index for index in rng.permutation(sorted(set(used))) if rng.random() < 0.65]
    return f"C({','.join(kept)}) = {value}"


def random_format(rng, modes):
    order = rng.permutation(modes) if rng.random() < 0.25 else range(modes)
    return f"{pick(rng, FORMATS[modes])}:{','.join(map(str, order))}"


def random_problem(rng, **options):
    """Sizes are equal where a tensor meets several indices in one mode."""
    text = random_expression(rng)
    assignment = parse(text)
    modes = {assignment.result.tensor: len(assignment.result.indices), **assignment.operands}
    chances = dict.fromkeys(modes, 0.35) | {"A": 0.95}
    formats = [f"{name}:{random_format(rng, n)}" for name, n in modes.items() if n and rng.random() < chances[name]]
    tensors = [access.tensor for access in {assignment.result, *assignment.accesses}]
    sizes = rng.choice([1, 2, 5, 6, 9], 1 if len(set(tensors)) < len(tensors) else len(assignment.indices))
    sizes = {index: int(sizes[at % len(sizes)]) for at, index in enumerate(assignment.indices)}
    return Problem(text, " ".join(formats), sizes, **options)


def random_command(rng, assignment, variables, fresh, units):
    """The command, the variables that it ends, and those that it makes."""
    at = rng.integers(len(variables))
    first, second, a, b = variables[at], variables[(at + 1) % len(variables)], f"a{fresh}", f"b{fresh}"
    size, strategy = pick(rng, [1, 2, 3, 4, 8]), pick(rng, ["NoRaces", "IgnoreRaces", "Atomics", "Temporary"])
    bound = "9,MaxConstraint" if first in assignment.indices else "0,MinExact"
    parts = [part for part in map(str, walk(assignment.value)) if "sum(" not in part]
    return pick(
        rng,
        [
            *2 * [(f"fuse({first},{second},{a})", [first, second], [a])],
            *2 * [(f"split({first},{a},{b},{size})", [first], [a, b])],
            (f"divide({first},{a},{b},{size})", [first], [a, b]),
            (f"pos({first},{a},{pick(rng, list(assignment.operands))})", [first], [a]),
            *2 * [(f"reorder({','.join(rng.permutation(variables[at : at + 3]))})", [], [])],
            (f"precompute({pick(rng, parts)},{first},{a})", [], [a]),
            (f"bound({first},{a},{bound})", [first], [a]),
            (f"unroll({first},{min(size, 4)})", [], []),
            *2 * [(f"parallelize({first},{pick(rng, units)},{strategy})", [], [])],
        ],
    )


def random_schedule(rng, problem, target, attempts=10):
    """The commands that were accepted. Each of the others must be refused at that command."""
    units = ["GPUBlock", "GPUWarp", "GPUThread"] if target == "emulator" else ["CPUThread", "CPUVector"]
    variables, schedule = list(dict.fromkeys(visit.index for visit in problem.lowered.visits)), []
    for fresh in range(attempts if variables else 0):
        command, ended, made = random_command(rng, problem.assignment, variables, fresh, [*units, "NotParallel"])
        try:
            with problem.graph.journal.trial():
                apply_schedule(problem.graph, problem.lowered, [*schedule, command], target)
        except Refused as refused:
            assert refused.refusal.location.text == command, (problem, schedule, refused)
            continue
        schedule.append(command)
        at = variables.index(ended[0]) if ended else len(variables)
        variables[at:at] = made
        variables = [variable for variable in variables if variable not in ended]
    return schedule
