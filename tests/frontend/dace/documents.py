"""Small documents in DaCe's format, for what is easier to write than to record."""

import json

import sdflow


def array(*shape, kind="Array", dtype="float64", **attributes):
    return {"type": kind, "attributes": {"shape": list(shape), "dtype": dtype, **attributes}}


def code(text, language="Python"):
    return {"string_data": text, "language": language}


def ranges(text):
    """Of `i, 0:N-1`, with inclusive ends."""
    bounds = [part.split(":") for part in text.split(",")]
    return {"type": "Range", "ranges": [{"start": b[0], "end": b[-1], "step": "1"} for b in bounds]}


def node(id, kind, scope=None, **attributes):
    return {"id": id, "type": kind, "scope_entry": scope, "attributes": attributes}


def edge(source, target, ports=(None, None), **memlet):
    ends = {"src": str(source), "dst": str(target), "src_connector": ports[0], "dst_connector": ports[1]}
    return {**ends, "attributes": {"data": {"attributes": memlet}}}


def mapped(
    text="y = x + 1",
    source="a",
    target="b",
    read="i",
    write="i",
    over="0:N-1",
    at=0,
    wcr=None,
    language="Python",
    **attributes,
):
    """A state with one map, whose tasklet reads `x` and writes `y`. Its nodes have ids from `at`."""
    a, entry, tasklet, exit, b = range(at, at + 5)
    nodes = [
        node(a, "AccessNode", data=source),
        node(entry, "MapEntry", params=["i"], range=ranges(over), **attributes),
        node(tasklet, "Tasklet", entry, code=code(text, language)),
        node(exit, "MapExit", entry),
        node(b, "AccessNode", data=target),
    ]
    edges = [
        edge(a, entry, (None, "IN_1"), data=source),
        edge(entry, tasklet, ("OUT_1", "x"), data=source, subset=ranges(read)),
        edge(tasklet, exit, ("y", "IN_1"), data=target, subset=ranges(write), wcr=wcr),
        edge(exit, b, ("OUT_1", None), data=target),
    ]
    return {"type": "SDFGState", "nodes": nodes, "edges": edges}


def empty():
    return {"type": "SDFGState", "nodes": [], "edges": []}


def transition(source, target, condition="1", **assignments):
    return edge(source, target, condition=code(condition), assignments=assignments)


def sdfg(*states, transitions=None, **arrays):
    """The states run one after the other, unless transitions are given. `a` and `b` have N elements."""
    return {
        "type": "SDFG",
        "attributes": {
            "name": "made",
            "_arrays": {"a": array("N"), "b": array("N"), **arrays},
            "symbols": {"N": "int32"},
        },
        "nodes": [{**state, "id": at} for at, state in enumerate(states)],
        "edges": transitions or [transition(at - 1, at) for at in range(1, len(states))],
        "start_block": 0,
    }


def nested(document):
    """A document that calls this one on its own `a` and `b`."""
    nodes = [node(0, "AccessNode", data="a"), node(1, "NestedSDFG", sdfg=document, symbol_mapping={"N": "N"})]
    edges = [edge(0, 1, (None, "a"), data="a"), edge(1, 2, ("b", None), data="b")]
    return sdfg({"type": "SDFGState", "nodes": [*nodes, node(2, "AccessNode", data="b")], "edges": edges})


def loaded(document, folder):
    path = folder / "made.sdfg"
    path.write_text(json.dumps(document))
    return sdflow.load(path)
