"""Fetching from a mirror that the test serves itself."""

import base64
import functools
import hashlib
import http.server
import io
import tarfile
import threading

import pytest

import git_remotes
from torchdbg.errors import TorchdbgError
from torchdbg.source import clone, debian, routes
from torchdbg.source.progress import Progress
from torchdbg.source.tree import FETCHED_HEADERS, SourceTree


def tar(files, links=()):
    packed = io.BytesIO()
    with tarfile.open(fileobj=packed, mode="w:xz") as archive:
        for name, target in links:
            link = tarfile.TarInfo(name)
            link.type, link.linkname = tarfile.SYMTYPE, str(target)
            archive.addfile(link)
        for name, data in files.items():
            member = tarfile.TarInfo(name)
            member.size = len(data)
            archive.addfile(member, io.BytesIO(data))
    return packed.getvalue()


def deb(files):
    members = {"debian-binary": b"2.0", "data.tar.xz": tar(files)}
    return b"!<arch>\n" + b"".join(
        f"{name:<48}{len(data):<10}`\n".encode() + data + b"\n" * (len(data) % 2)
        for name, data in members.items()
    )


TREE = {"top/version.txt": b"9.9.0", "top/aten/src/ATen/a.cpp": b"code"}


@pytest.fixture
def mirror(tmp_path, monkeypatch):
    """Gives a function that publishes release 9.9 and returns the mirror's address."""
    monkeypatch.setenv("TORCHDBG_CACHE", str(tmp_path / "cache"))
    handler = functools.partial(http.server.SimpleHTTPRequestHandler, directory=tmp_path)
    server = http.server.HTTPServer(("127.0.0.1", 0), handler)
    threading.Thread(target=server.serve_forever, args=[0.01]).start()

    def publish(source):
        headers = deb({"./usr/include/fmt/core.h": b"header", "./usr/lib/libfmt.a": b""})
        downloads = []
        for name, data in (("source+dfsg.tar.xz", source), ("headers~1.deb", headers)):
            (tmp_path / name).write_bytes(data)
            downloads.append(debian.Download(name, hashlib.sha256(data).hexdigest()))
        monkeypatch.setitem(debian.RELEASES, "9.9", debian.Release(downloads[0], (downloads[1],)))
        return f"http://127.0.0.1:{server.server_port}/"

    yield publish
    server.shutdown()
    server.server_close()


def files_in(folder):
    return {str(each.relative_to(folder)) for each in folder.rglob("*") if not each.is_dir()}


def test_fetches_once(mirror, tmp_path):
    address = mirror(tar(TREE))
    tree = debian.fetch("9.9", address, print)
    header = f"{FETCHED_HEADERS}/fmt/core.h"
    assert files_in(tree.root) == {"version.txt", "aten/src/ATen/a.cpp", header}
    (tmp_path / "source+dfsg.tar.xz").unlink()
    assert debian.fetch("9.9", address, print) == tree


@pytest.mark.parametrize(("fault", "message"), [(b"other", "SHA-256"), (None, "404")])
def test_a_failed_fetch_leaves_nothing_and_can_be_repeated(mirror, tmp_path, fault, message):
    address = mirror(tar(TREE))
    published = tmp_path / "source+dfsg.tar.xz"
    published.write_bytes(fault) if fault else published.unlink()
    with pytest.raises(TorchdbgError, match=message):
        debian.fetch("9.9", address, print)
    assert files_in(tmp_path / "cache") == {"source/9.9.lock"}
    assert debian.fetch("9.9", mirror(tar(TREE)), print).files_ending("a.cpp")


def test_a_mirrors_password_is_sent_and_never_shown(mirror, monkeypatch):
    sent = []
    handler = http.server.SimpleHTTPRequestHandler
    monkeypatch.setattr(handler, "log_request", lambda it, *_: sent.append(it.headers))
    address = mirror(tar(TREE)).replace("://", "://me:se%40cret@")
    for wrong in (address + "absent", address.replace("http", "ftp"), address.replace("@", "@[")):
        with pytest.raises(TorchdbgError, match=r"127\.0\.0\.1") as failure:
            debian.fetch("9.9", wrong, print)
        assert "cret" not in str(failure.value)
    assert debian.fetch("9.9", address, print).files_ending("a.cpp")
    assert base64.b64decode(sent[-1]["Authorization"].removeprefix("Basic ")) == b"me:se@cret"


def test_an_archive_stays_inside_its_folder(mirror, tmp_path):
    outside = tmp_path / "outside"
    outside.mkdir()
    with pytest.raises(TorchdbgError, match="outside its folder"):
        debian.fetch("9.9", mirror(tar({"top/../../../outside/a": b""})), print)
    debian.fetch("9.9", mirror(tar(TREE | {"top/way/b": b""}, [("top/way", outside)])), print)
    assert files_in(outside) == set()


def test_a_release_that_debian_lacks():
    with pytest.raises(TorchdbgError, match=r"not 2\.13\.0\. Run `torchdbg source fetch --git`"):
        debian.fetch("2.13.0", None, print)


@pytest.fixture
def both_routes(mirror, tmp_path, monkeypatch):
    """Torch 9.9.0, in a known Debian mirror and in a repository that stands for the public one."""
    git_remotes.isolate(tmp_path, monkeypatch)
    files = {"top/aten/src/ATen/b.cpp": b"#include <ideep.hpp>"}
    monkeypatch.setenv(debian.MIRROR_VARIABLE, mirror(tar(TREE | files)))
    monkeypatch.setitem(debian.RELEASES, "9.9.0", debian.RELEASES["9.9"])
    remotes = git_remotes.Remotes(tmp_path / "remotes")
    public, _, name = clone.PUBLIC_REMOTE.rpartition("/")
    (remotes.folder / "pytorch").rename(remotes.folder / name)
    git_remotes.configure(f"url.{remotes.folder}.insteadOf", public)
    return remotes


def fetch(torch, said=None, **request):
    progress = Progress(print if said is None else said.append)
    return routes.fetch(torch, routes.Request(**request), progress)


def is_from_git(tree):
    return (tree.root / ".git").is_dir()


def test_debian_comes_first_until_git_is_asked_for(both_routes, tmp_path):
    torch = git_remotes.make_torch(tmp_path / "site", both_routes.wheel_commit)
    archived = fetch(torch)
    assert not is_from_git(archived)
    assert SourceTree.fetched(torch) == archived

    said = []
    cloned = fetch(torch, said, by_git=True)
    assert is_from_git(cloned)
    assert any(f"in place of {archived.root}" in line for line in said)
    assert SourceTree.fetched(torch) == fetch(torch) == cloned
    assert archived.files_ending("a.cpp")


def test_git_is_the_default_where_no_mirror_is_known(both_routes, tmp_path, monkeypatch):
    monkeypatch.delenv(debian.MIRROR_VARIABLE)
    monkeypatch.setenv("PATH", git_remotes.path_with(tmp_path, "git"))
    assert is_from_git(fetch(git_remotes.make_torch(tmp_path / "site", both_routes.wheel_commit)))


def test_wheels_of_two_commits_do_not_share_debians_tree(both_routes, tmp_path):
    first, second = (git_remotes.make_torch(tmp_path / each, each * 40) for each in "ab")
    tree = fetch(first)
    with pytest.raises(TorchdbgError, match="Run `torchdbg source fetch`"):
        SourceTree.fetched(second)
    assert fetch(second) != tree


def test_a_file_that_debians_tree_cannot_serve_names_the_git_command(both_routes, tmp_path):
    torch = git_remotes.make_torch(tmp_path / "site", "Unknown")
    assert fetch(torch, files=("a.cpp",)).root.name == "9.9.0"
    command = "`torchdbg source fetch --git a.cpp b.cpp`"
    with pytest.raises(TorchdbgError, match=f"no ideep.hpp.* Run {command}"):
        fetch(torch, files=("a.cpp", "b.cpp"))
