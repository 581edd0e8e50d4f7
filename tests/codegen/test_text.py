"""Names and the writer: nothing that a user writes can become code."""

from sdflow.codegen.includes import self_contained
from sdflow.codegen.names import Names
from sdflow.codegen.writer import Writer


def test_names_stay_unless_they_clash():
    names = Names()
    wanted = ["x", "N", "new", "new_", "NULL", "threadIdx", "size_t", "__LINE__", "\N{GREEK SMALL LETTER ALPHA}", "rt"]
    assert [names[name] for name in wanted] == [
        *("x", "N", "new_", "new_2", "NULL_", "threadIdx_", "size_t_", "LINE_", "alpha", "rt_")
    ]
    assert names["new"] == "new_"
    assert len({names.fresh("x"), names.own("x"), names["x"], names["x_2"]}) == 4


def test_any_text_gives_an_identifier():
    names = Names()
    spelled = [names[text] for text in ("", "1", "a; exit(1)", "\N{SNOWMAN}", "*/", "\n#include <x>")]
    assert all(name.isidentifier() and name.isascii() for name in spelled)
    assert len(set(spelled)) == len(spelled)


def test_a_comment_cannot_end_or_continue():
    out = Writer()
    out.comment("a\nexit(1);\r b \\")
    assert out.render().text == "// a exit(1);  b\n"


def test_unused_definitions_go_and_lines_know_their_elements():
    out = Writer()
    out.define("a", lambda: "int a = 1;")
    out.define("b", lambda: f"int b = {out.use('a')};")
    out.define("c", lambda: "int c = 2;")
    out.define("d", lambda: f"int d = {out.use('c')};")
    with out.at(7), out.block(f"if ({out.use('d')})"):
        out.line("f();")
    with out.block("else"):
        out.comment("b")
    source = out.render()
    assert source.text == "int c = 2;\nint d = c;\nif (d) {\n    f();\n} else {\n    // b\n}\n"
    assert source.elements == {3: 7, 4: 7}


def test_headers_are_written_out_once():
    text = self_contained('#include "vector.h"\n#include "complex.h"\n')
    assert "#include" not in text
    assert text.count("#define SDFLOW_SCALAR_H") == 1
