"""Random damage to documents and expressions. Most of it is mild, so that it gets past the first checks."""

import json
import re
from collections import defaultdict

ODD_VALUES = [None, True, -1, 0, 1, 3, 2**31, 2**63, 10**30, 0.5, "", "(", "0", "\0", "é", [], [[]], [None], {}]
NUMBERS = ["0", "1", "2", "3", "7", "-1", "64", "2147483648", "9223372036854775807", "1e400", "0.5", "1j", "True"]
OPERATORS = ["+", "-", "*", "//", "%", "/", "**", "<<", ">>", "&", "<", ">=", "==", "!=", " and ", " or ", ":", ","]
FUNCTIONS = [
    *("min", "max", "abs", "exp", "where", "float32", "int8", "uint64", "bool", "complex64", "int", "ldexp", "open"),
    *("Min", "int_ceil", "ceiling", "Mod", "dace.float16", "math.pow", "range", "real", "__import__"),
]
NAMES = ["N", "M", "i", "x", "a", "inf", "over", "_0", "__in1"]
_TOKEN = re.compile(r"[^\W\d]\w*|\d+|[-+*/%<>=!]+")
_IGNORED = {"guid", "debuginfo", "orig_sdfg", "transformation_hist", "hash", "scope_dict", "volume", "num_accesses"}
_IGNORED |= {"src_subset", "dst_subset", "history"}


def expression(rng, names=NAMES, depth=3):
    def part():
        return expression(rng, names, depth - 1)

    match rng.randrange(9) if depth else rng.randrange(2):
        case 0:
            return rng.choice(NUMBERS)
        case 1:
            return rng.choice(names)
        case 2:
            return f"{rng.choice(FUNCTIONS)}({', '.join(part() for _ in range(rng.randrange(4)))})"
        case 3:
            return rng.choice(["-{}", "~{}", "(not {})", "({}).f0", "({0}, {0})", "x[{}]", "{0} over {0}"]).format(
                part()
            )
        case 4:
            return f"({part()} if {part()} else {part()})"
    return rng.choice(["({}{}{})", "{}{}{}"]).format(part(), rng.choice(OPERATORS), part())


def reworded(text, rng, names=NAMES):
    """The text with one token changed."""
    tokens = list(_TOKEN.finditer(text))
    if not tokens:
        return expression(rng, names, 1)
    token = rng.choice(tokens)
    if not token[0][0].isalnum() and token[0][0] != "_":
        new = rng.choice(OPERATORS)
    else:
        nearby = f"({token[0]} {rng.choice(OPERATORS[:5])} {rng.choice([*NUMBERS[:6], *names[:4]])})"
        new = rng.choice([nearby, nearby, rng.choice(names), rng.choice(NUMBERS), expression(rng, names, 2)])
    return text[: token.start()] + new + text[token.end() :]


def scrambled(data, rng):
    """Bytes with a stretch cut, repeated or overwritten."""
    start = rng.randrange(len(data) + 1)
    stop = start + rng.choice([1, 1, 2, 10, 1000])
    return data[:start] + rng.choice([b"", data[start:stop] * 2, rng.randbytes(1), b"[", b'"', b"\\u"]) + data[stop:]


def mutated(text, rng):
    """JSON text with a value or two removed, repeated, reworded, or replaced by one that stands in a like place."""
    document = json.loads(text)
    places = list(_places(document, ""))
    alike = defaultdict(list)
    for holder, key, role in places:
        alike[role].append(holder[key])
    words = [value for role in ("name", "data", "params", "shape") for value in alike[role] if isinstance(value, str)]
    names = list(dict.fromkeys(word for word in words if word.isidentifier())) or NAMES
    for _ in range(rng.choice([1, 1, 1, 2, 3])):
        role = rng.choice(list(filter(alike.get, alike)))
        holder, key, _ = rng.choice([place for place in places if place[2] == role])
        if key in (holder if isinstance(holder, dict) else range(len(holder))):
            _change(holder, key, json.loads(json.dumps(rng.choice(alike[role]))), names, rng)
    return json.dumps(document)


def _change(holder, key, other, names, rng):
    value, chance = holder[key], rng.random()
    if chance < 0.1:
        holder[key] = json.loads(json.dumps(rng.choice(ODD_VALUES)))
    elif chance < 0.2:
        del holder[key]
    elif chance < 0.5 and other != value:
        holder[key] = other
    elif isinstance(value, str):
        holder[key] = reworded(value, rng, names)
    elif isinstance(value, bool):
        holder[key] = not value
    elif isinstance(value, int):
        holder[key] = value + rng.choice([-1, 1, 2, 31])
    elif isinstance(value, list) and value:
        rng.shuffle(value) if chance < 0.75 else value.append(rng.choice(value))
    else:
        holder[key] = other


def _places(data, role):
    for key in data if isinstance(data, dict) else range(len(data)):
        if key not in _IGNORED:
            own = key if isinstance(key, str) else role
            yield data, key, own
            if isinstance(data[key], dict | list):
                yield from _places(data[key], own)
