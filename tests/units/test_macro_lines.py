import re
import subprocess

from hypothesis import given
from hypothesis import strategies as st

from torchdbg.overlay.compiler import Compiler
from torchdbg.overlay.macro_lines import mark

SOURCE = r"""#include <cstdio>
#define AT_DISPATCH(n, ...) [&] { puts(#__VA_ARGS__); if (n) return __VA_ARGS__(); }()
int main(int count, char**) {
  AT_DISPATCH(count, [&] {
    int first = 1'000;  // a brace in a comment: }
    puts("and in a string: ) } \" ");
    AT_DISPATCH(first, [&] {
      printf("%d %s\n", __LINE__,
             __FILE__);
    });
    printf("%d %c\n", first, '{');
  });
  printf("%d\n", __LINE__);
}
"""


def test_statements_get_their_lines_and_the_program_stays_the_same(tmp_path):
    source = tmp_path / 'a "b" é.cpp'
    source.write_text(SOURCE.replace("and in a string", "and\f in\u2028 a string"))
    (tmp_path / "scratch").mkdir()
    compiler = Compiler.find()
    plain = compiler.run(["-g", "-S", source, "-o", "-"])
    expanded = compiler.preprocess(["-g"], source, source.read_bytes(), tmp_path / "scratch")
    marked = compiler.assemble(["-g"], expanded, tmp_path / "scratch")

    def lines(assembly):
        return set(map(int, re.findall(r"\.loc 1 (\d+)", assembly)))

    def output(assembly):
        (tmp_path / "a.s").write_text(assembly)
        compiler.run([tmp_path / "a.s", "-o", tmp_path / "a"])
        return subprocess.check_output([tmp_path / "a"])

    assert lines(plain) == {3, 4, 13, 14}
    assert lines(marked) == {3, 4, 5, 6, 7, 8, 10, 11, 12, 13, 14}
    assert output(marked) == output(plain)


@given(st.lists(st.sampled_from([*"(){};\n\"'/*#\\x ", "AT_DISPATCH(", "//"])).map("".join))
def test_marks_are_all_that_is_added(text):
    marked = mark(text)
    assert marked.count("\n") == text.count("\n")
    assert re.sub(r"__TORCHDBG_LINE_\d+__| ", "", marked) == text.replace(" ", "")
