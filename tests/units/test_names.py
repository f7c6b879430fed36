"""C++ names, against real symbols and generated ones."""

import subprocess

import pytest
from hypothesis import given
from hypothesis import strategies as st

from torchdbg._native import demangle, leading_name
from torchdbg.symbols.names import short_name, shorten

identifiers = st.from_regex(r"[a-z_][a-zA-Z0-9_]{0,6}X", fullmatch=True)
types = st.recursive(
    st.sampled_from(["int", "at::Tensor const&", "unsigned long", "(c10::DispatchKey)3", "3ul"]),
    lambda inner: st.one_of(
        st.builds(
            "{}<{} >".format, identifiers, st.lists(inner, min_size=1, max_size=3).map(", ".join)
        ),
        st.builds("{} (*)({})".format, inner, inner),
        st.builds("&({}::operator()({}))".format, identifiers, inner),
    ),
    max_leaves=6,
)


@given(
    scopes=st.lists(st.tuples(identifiers, st.none() | types), min_size=1, max_size=4),
    parameters=st.lists(types, max_size=3),
    result=st.sampled_from(["", "void ", "std::tuple<at::Tensor, long> ", "char const* "]),
    ending=st.sampled_from(["", " const", " const &", " [clone .cold]"]),
)
def test_shortening_keeps_just_the_scopes(scopes, parameters, result, ending):
    full = "::".join(f"{name}<{argument} >" if argument else name for name, argument in scopes)
    readable = f"{result}{full}({', '.join(parameters)}){ending}"
    assert shorten(readable) == "::".join(name for name, _ in scopes)


@pytest.mark.parametrize(
    ("readable", "short"),
    [
        ("a::(anonymous namespace)::Cell<b>::operator()(int) const", "a::Cell::operator()"),
        (
            "f(int)::{lambda(long, long)#2}::operator()(long, long) const",
            "f::{lambda#2}",
        ),
        ("std::ostream& a::operator<< <int>(std::ostream&, int)", "a::operator<<"),
        ("a::operator<(a::B, a::B)", "a::operator<"),
        ("a::B::operator->() const", "a::B::operator->"),
        ("a::B<int>::operator bool() const", "a::B::operator bool"),
        ("operator new[](unsigned long)", "operator new[]"),
        ("a::name[abi:cxx11]()", "a::name"),
        ("non-virtual thunk to a::B::~B()", "a::B::~B"),
    ],
)
def test_awkward_names(readable, short):
    assert shorten(readable) == short


@given(st.lists(identifiers, min_size=2, max_size=5))
def test_leading_name_agrees_with_the_demangler(parts):
    symbol = "_ZN" + "".join(f"{len(part)}{part}" for part in parts) + "Ev"
    assert leading_name(symbol) == demangle(symbol).removesuffix("()") == "::".join(parts)


@given(st.text(alphabet="_ZNKLStE0123456789ab<>(){ ", max_size=40))
def test_any_text_has_a_short_name(text):
    assert bool(short_name(text)) == bool(text)


def test_a_name_too_long_to_demangle_keeps_its_scopes():
    symbol = "_ZN3c104impl4wrapI" + "N2at6TensorE" * 400 + "E4callEv"
    assert subprocess.check_output(["c++filt", symbol], text=True).strip() == symbol
    assert short_name(symbol) == "c10::impl::wrap"
