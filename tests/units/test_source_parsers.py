"""The readers behind `source fetch`, against the programs whose rules they follow."""

import subprocess

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import git_remotes
from git_remotes import git, make_torch, write
from torchdbg.errors import TorchdbgError
from torchdbg.source import folders, includes, onednn, urls

LINES = st.sampled_from(
    [
        "#include <{}.h>",
        '  #  include"sub/{}.h" // why',
        "#include \\\n<{}.h>",
        "// #include <{}.h>",
        "// goes on \\\n#include <{}.h>",
        "/*\n#include <{}.h>\n*/",
        'auto {} = "/*";',
        "char {} = '\"'; /* \"\n#include <hidden.h>\n*/",
        'auto s = R"x(\n#include <{}.h>\n)" )x";',
        "int {} = 1'000; // /*",
        "",
    ]
)


@settings(max_examples=40)
@given(st.lists(LINES, max_size=8), st.sampled_from(["\n", "\r\n"]))
def test_missing_includes_are_those_that_gcc_misses(tmp_path_factory, lines, ending):
    file = tmp_path_factory.getbasetemp() / "includes.cpp"
    text = "".join(line.format(f"n{place}") + "\n" for place, line in enumerate(lines))
    file.write_bytes(text.replace("\n", ending).encode())
    rule = subprocess.check_output(
        ["g++", "-nostdinc", f"-I{file.parent}", "-M", "-MG", file], text=True
    )
    assert includes.missing([file], [file.parent]) == {
        word for word in rule.split() if word.endswith(".h")
    }


def test_includes_are_followed_in_search_order_and_through_cycles(tmp_path):
    files = {
        "code/a.cpp": '#include "near.h"\n#include <both.h>\n#include <near.h>\n',
        "code/near.h": '#include "../code/near.h"\n#include <from_near.h>\n',
        "wheel/both.h": "#include <from_wheel.h>\n",
        "tree/both.h": "#include <from_tree.h>\n",
    }
    write(tmp_path, files)
    found = includes.missing([tmp_path / "code/a.cpp"], [tmp_path / "wheel", tmp_path / "tree"])
    assert found == {"near.h", "from_near.h", "from_wheel.h"}


@settings(max_examples=30)
@given(
    st.sampled_from(["https://host.invalid/", "me@host.invalid:", "/", "file:///"]),
    st.sampled_from(["a/b", "a/b.git/", "a/b/c d"]),
    st.sampled_from(["./", "../", "../../", "./../", ".././../", "https://other.invalid/"]),
    st.sampled_from(["x", "x/y.git"]),
)
def test_a_submodules_address_is_the_one_git_gives(tmp_path_factory, host, path, steps, name):
    folder = tmp_path_factory.mktemp("parent")
    with pytest.MonkeyPatch.context() as monkeypatch:
        git_remotes.isolate(folder, monkeypatch)
        git(folder, "init", "--template=")
        git(folder, "config", "remote.origin.url", host + path)
        git(folder, "update-index", "--add", "--cacheinfo", f"160000,{'a' * 40},sub")
        write(folder, {".gitmodules": f'[submodule "sub"]\npath = sub\nurl = {steps}{name}\n'})
        git(folder, "submodule", "init")
        expected = git(folder, "config", "submodule.sub.url").rstrip("\n")
    assert urls.of_submodule(steps + name, host + path) == expected


@given(st.dictionaries(st.sampled_from(["A", "A_B", "C"]), st.sampled_from(["ON", "OMP", "7"])))
def test_a_template_is_filled_as_by_cmake(values):
    for name in ("A", "A_B", "C"):
        template = f"#cmakedefine {name} X_${{{name}}}\n#cmakedefine01 {name}\n[@{name}@]"
        switch, number, plain = onednn.fill(template, values).split("\n")
        value = values.get(name, "")
        assert switch == (f"#define {name} X_{value}" if value else f"/* #undef {name} */")
        assert (number, plain) == (f"#define {name} {int(bool(value))}", f"[{value}]")


def test_onednn_without_a_version_gets_no_headers(tmp_path):
    write(tmp_path, {"include/oneapi/dnnl/dnnl_version.h.in": "@DNNL_VERSION_MAJOR@"})
    with pytest.raises(TorchdbgError, match="gives no version"):
        onednn.configure(tmp_path)
    assert not list(tmp_path.rglob("*.h"))


@settings(max_examples=50)
@given(
    st.text("./+2a\0", min_size=1, max_size=8), st.sampled_from(["", "Unknown", "-" * 40, "a" * 40])
)
def test_no_version_file_leads_outside_the_cache(tmp_path_factory, version, commit):
    torch = make_torch(tmp_path_factory.getbasetemp() / "site", commit, version)
    assert torch.commit == (commit if len(commit) == 40 and "-" not in commit else None)
    for folder in (folders.from_git(torch), folders.from_debian(torch)):
        assert folder.resolve().parent.name == "source"
