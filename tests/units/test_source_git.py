"""`torchdbg source fetch` by git, from repositories that the test makes and serves."""

import copy
import json
import os
import resource
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import pexpect
import pytest
from click.testing import CliRunner

import git_remotes
import harness
from git_remotes import NATIVE, Remotes, Server, configure, git, make_torch, write
from torchdbg.cli.main import cli
from torchdbg.errors import TorchdbgError
from torchdbg.source import folders, routes
from torchdbg.source.tree import SourceTree

pytestmark = pytest.mark.usefixtures("no_process_left")
FETCH = ("source", "fetch", "--python", sys.executable)


@pytest.fixture(scope="module")
def originals(tmp_path_factory):
    with pytest.MonkeyPatch.context() as monkeypatch:
        home = tmp_path_factory.mktemp("home")
        git_remotes.isolate(home, monkeypatch)
        return Remotes(home / "remotes")


@pytest.fixture
def remotes(originals, tmp_path, monkeypatch):
    git_remotes.isolate(tmp_path, monkeypatch)
    own = copy.copy(originals)
    own.folder = shutil.copytree(originals.folder, tmp_path / "remotes")
    monkeypatch.setenv("TORCHDBG_GIT_REMOTE", (own.folder / "pytorch").as_uri())
    return own


@pytest.fixture
def server(remotes, monkeypatch):
    with Server(remotes.folder) as serving:
        monkeypatch.setenv("TORCHDBG_GIT_REMOTE", f"{serving.url}/pytorch")
        yield serving


@pytest.fixture
def install(tmp_path, monkeypatch):
    """Gives a function that puts a torch where the commands will find it."""
    monkeypatch.setenv("PYTHONPATH", str(tmp_path / "site"))
    monkeypatch.setenv("PYTHONDONTWRITEBYTECODE", "1")
    return lambda *record, **more: make_torch(tmp_path / "site", *record, **more)


@pytest.fixture
def torch(install, remotes):
    return install(remotes.wheel_commit)


def run(*arguments, **options):
    """In this process, which is quicker, unless there are options for a new one."""
    if options:
        return harness.run(*FETCH, *arguments, **options)
    result = CliRunner().invoke(cli, [*FETCH, *map(str, arguments)])
    if isinstance(error := result.exception, TorchdbgError):
        return harness.Transcript(error.exit_status, f"{result.output}error: {error}\n")
    assert error is None, result.output
    return harness.Transcript(0, result.output)


def fetch(*arguments, **options):
    result = run(*arguments, **options)
    assert result.status == 0, result
    return Path(result.text.splitlines()[-1])


def failure(*arguments, status=1, **options):
    result = run(*arguments, **options)
    assert result.status == status, result
    (error,) = [line for line in result.text.splitlines() if line.startswith("error: ")]
    return error


def checked_out(root):
    """Which commit the tree has, and each submodule that is there."""
    found = (path for path in root.rglob("which") if ".git" not in path.parts)
    return {path.parent.name if path.parent != root else ".": path.read_text() for path in found}


COMMON = {".": "wheel", "fmt": "pinned", "ideep": "pinned"}
FOR_RNN = COMMON | {"mkl-dnn": "pinned"}


def test_the_wheels_commit_comes_shallow_with_the_common_submodules(torch, server):
    root = fetch()
    assert checked_out(root) == COMMON
    assert SourceTree.fetched(torch).root == root
    for folder in (root, root / "third_party/fmt"):
        assert git(folder, "rev-list", "--all", "--count") == "1\n"
    assert git(root, "status", "--porcelain") == ""
    assert fetch() == root
    assert server.packs == ["pytorch", "fmt", "ideep"]


def test_a_file_gets_its_nested_submodule_and_compiles(torch):
    tree = SourceTree(fetch("native/RNN.cpp:2"))
    assert checked_out(tree.root) == FOR_RNN
    flags = [f"-I{folder}" for folder in tree.include_folders]
    subprocess.run(["g++", "-fsyntax-only", *flags, tree.root / NATIVE / "RNN.cpp"], check=True)

    result = run(tree.root / NATIVE / "Fft.cpp")
    assert checked_out(tree.root) == FOR_RNN | {"pocketfft": "pinned"}
    assert "without mkl.h, which this build may not need: MKL is not a submodule" in result.text
    assert "Did you mean RNN.cpp?" in failure("RNNN.cpp", status=2)
    assert "there is no file" in failure("", status=2)


def test_what_the_wheel_ships_is_not_fetched(install, remotes):
    install(remotes.wheel_commit, headers={"fmt/format.h": "", "dnnl.hpp": ""})
    assert checked_out(fetch("RNN.cpp")) == {".": "wheel", "ideep": "pinned"}


def test_what_the_wheels_own_headers_lack_is_fetched(install, remotes):
    install(remotes.wheel_commit, headers={"fbgemm/Fbgemm.h": "#include <asmjit/core.h>"})
    assert checked_out(fetch()) == COMMON | {"fbgemm": "pinned", "asmjit": "pinned"}


def test_two_wheels_of_one_release_have_a_tree_each(install, remotes, tmp_path):
    first = make_torch(tmp_path / "other", remotes.wheel_commit)
    install(remotes.wheel_commit)
    fetch()
    second = install(remotes.tagged_commit)
    with pytest.raises(TorchdbgError, match="Run `torchdbg source fetch`"):
        SourceTree.fetched(second)
    fetch()
    which = [checked_out(SourceTree.fetched(each).root)["."] for each in (first, second)]
    assert which == ["wheel", "tag"]


@pytest.mark.parametrize(
    ("commit", "reason"), [("Unknown", "records no commit"), ("a" * 40, "lacks the wheel's commit")]
)
def test_the_release_tag_stands_in_and_that_is_said(install, server, commit, reason):
    torch = install(commit)
    assert f"{reason}: using the tag v9.9.0" in run().text
    assert checked_out(SourceTree.fetched(torch).root)["."] == "tag"


def test_a_nightly_has_no_tag_to_fall_back_to(install, remotes):
    nightly = "9.9.0.dev20990101+cpu"
    install("a" * 40, nightly)
    assert "no tag to fall back to. Name a repository that has it with --remote" in failure()
    install("Unknown", nightly)
    assert "records no commit" in failure()
    install(remotes.wheel_commit, nightly)
    assert checked_out(fetch()) == COMMON


def test_a_tag_of_other_source_is_not_kept(install, remotes):
    torch = install("Unknown", headers={"c10/core/Device.h": "class Device;"})
    assert "c10/core/Device.h differs" in failure()
    assert os.listdir(folders.from_git(torch).parent) == ["9.9.0-tag.lock"]


def test_a_remote_that_refuses_hashes_is_searched(install, server, remotes):
    server.by_hash = False
    install(remotes.wheel_commit)
    result = run("RNN.cpp")
    assert "gives out no commit by its hash" in result.text
    assert checked_out(Path(result.text.splitlines()[-1])) == FOR_RNN
    install("a" * 40)
    assert checked_out(fetch())["."] == "tag"


@pytest.mark.parametrize("dropped", ["pytorch", "ideep", "onednn"])
def test_a_dropped_connection_costs_only_its_own_part(torch, server, dropped):
    server.faults[dropped] = "drop"
    assert "Run the same command again" in failure("RNN.cpp")
    order = ["pytorch", "fmt", "ideep", "onednn"]
    assert len(checked_out(folders.from_git(torch))) == order.index(dropped)
    server.faults.clear()
    assert checked_out(fetch("RNN.cpp")) == FOR_RNN
    assert sorted(server.packs) == sorted([*order, dropped])


def stalled_fetch(server, repository):
    server.faults[repository] = "stall"
    running = harness.Piped(harness.TORCHDBG, *FETCH)
    assert server.stalled.wait(60)
    return running


@pytest.mark.parametrize(
    ("number", "repository", "next_step"),
    [(signal.SIGINT, "ideep", "lacks third_party/ideep"), (signal.SIGKILL, "pytorch", "--git")],
)
def test_a_signal_ends_git_too_and_the_fetch_goes_on(torch, server, number, repository, next_step):
    running = stalled_fetch(server, repository)
    gits = harness.family(running.pid)
    os.kill(running.pid, number)
    assert running.finish().status in (128 + number, -number)
    assert gits
    assert not harness.wait_until_gone(gits)
    with pytest.raises(TorchdbgError, match=next_step):
        routes.ready_tree(torch)

    server.faults.clear()
    assert checked_out(fetch()) == COMMON
    assert sorted(server.packs) == sorted(["pytorch", "fmt", "ideep", repository])
    assert not list(folders.from_git(torch).rglob("tmp_*"))


def small_disk():
    resource.setrlimit(resource.RLIMIT_FSIZE, (100_000, 100_000))


@pytest.mark.parametrize("damage", ["stale locks", "a cut pack"])
def test_a_checkout_that_ran_out_of_room_is_finished_later(torch, server, damage):
    assert "Make room in" in failure(preexec_fn=small_disk)
    assert not folders.from_git(torch).exists()
    (draft,) = folders.from_git(torch).parent.glob("*.partial")
    assert (draft / NATIVE / "Large.cpp").stat().st_size == 100_000
    if damage == "stale locks":
        write(draft / ".git", dict.fromkeys(["index.lock", "HEAD.lock", "config.lock"], ""))
    else:
        (pack,) = draft.glob(".git/objects/pack/*.pack")
        pack.chmod(0o644)
        os.truncate(pack, 100)
    root = fetch()
    assert (root / NATIVE / "Large.cpp").stat().st_size == 200_000
    assert server.packs.count("pytorch") == (1 if damage == "stale locks" else 2)


def test_a_second_fetch_waits_for_the_first_and_clearing_spares_both(torch, server):
    first = stalled_fetch(server, "pytorch")
    second = harness.Piped(harness.TORCHDBG, *FETCH, "RNN.cpp")
    second.expect("waiting for another fetch")
    assert "kept 1 entry in use" in harness.run("cache", "clear", "source").text
    server.go_on.set()
    assert (first.finish().status, second.finish().status) == (0, 0)
    assert server.packs == ["pytorch", "fmt", "ideep", "onednn"]


def test_a_terminal_shows_progress(torch, server):
    server.faults["pytorch"] = "stall"
    environment = os.environ | {"TERM": "xterm"}
    with pexpect.spawn(str(harness.TORCHDBG), list(FETCH), env=environment) as terminal:
        terminal.expect(r"\r[\d.]+ MB received")
        server.go_on.set()
        terminal.expect(pexpect.EOF)
    assert terminal.exitstatus == 0


def test_no_password_is_asked_for_or_shown(torch, server, tmp_path):
    server.faults["pytorch"] = "password"
    write(tmp_path, {"ask": f"#!/bin/sh\ntouch {tmp_path}/asked\n"})
    (tmp_path / "ask").chmod(0o755)
    configure("core.askPass", tmp_path / "ask")
    with pexpect.spawn(str(harness.TORCHDBG), list(FETCH)) as terminal:
        terminal.expect("answers no prompts")
        terminal.expect(pexpect.EOF)
    assert not (tmp_path / "asked").exists()
    with_password = server.url.replace("//", "//me:secret@") + "/pytorch"
    assert "secret" not in run("--remote", with_password).text


def test_the_users_edits_stay(torch):
    root = fetch()
    edits = {f"{NATIVE}/RNN.cpp": "#include <dnnl.hpp>\n", "third_party/ideep/which": "mine"}
    edits["third_party/pocketfft/which"] = "mine"
    write(root, edits | {".git/index.lock": ""})
    assert fetch("RNN.cpp", "Fft.cpp") == root
    assert checked_out(root) == FOR_RNN | {"ideep": "mine", "pocketfft": "mine"}
    assert {name: (root / name).read_text() for name in edits} == edits

    write(root, {"c10/core/Device.h": "edited"})
    assert "Undo the edits that `git status` shows" in failure()
    assert (root / "c10/core/Device.h").read_text() == "edited"


def test_the_users_git_settings_do_not_reach_the_tree(install, remotes, tmp_path):
    install("Unknown")  # Fetching a tag writes a ref, which has a hook of its own.
    hook = f"#!/bin/sh\ntouch {tmp_path}/hooked\n"
    for name in ("post-checkout", "post-index-change", "reference-transaction"):
        write(tmp_path / "hooks", {name: hook})
        (tmp_path / "hooks" / name).chmod(0o755)
    settings = {"core.autocrlf": "true", "core.hooksPath": tmp_path / "hooks"}
    settings |= {"filter.lfs.smudge": "false", "filter.lfs.required": "true"}
    for name, value in settings.items():
        configure(name, value)
    git(tmp_path, "init", "--template=")
    before = sorted((tmp_path / ".git").rglob("*"))
    in_a_hook = {"GIT_DIR": ".git", "GIT_INDEX_FILE": ".git/index"}
    in_a_hook["GIT_OBJECT_DIRECTORY"] = ".git/objects"
    (tmp_path / "hooked").unlink(missing_ok=True)

    root = fetch(env=os.environ | {name: str(tmp_path / to) for name, to in in_a_hook.items()})
    assert not (tmp_path / "hooked").exists()
    assert sorted((tmp_path / ".git").rglob("*")) == before
    committed = git(remotes.folder / "pytorch", "cat-file", "blob", f"main:{NATIVE}/Fft.cpp")
    assert (root / NATIVE / "Fft.cpp").read_bytes().decode() == committed


def test_a_path_is_only_text_and_is_remembered(torch, remotes, monkeypatch, tmp_path):
    monkeypatch.delenv("TORCHDBG_GIT_REMOTE")
    monkeypatch.setenv("TORCHDBG_CACHE", str(tmp_path / "a cache $(touch ran)"))
    remotes.folder.rename("-my $(touch ran) 'é'")
    assert "is not a git repository" in failure("--remote=--upload-pack=touch ran", status=2)
    assert "cannot fetch PyTorch from absent" in failure("--remote", "absent")
    fetch("--remote", "./-my $(touch ran) 'é'/pytorch")
    assert checked_out(fetch("RNN.cpp", cwd="/")) == FOR_RNN
    assert not list(tmp_path.rglob("ran"))
    assert "drop" in failure("--git", "--mirror", "file:///absent", status=2)


def with_fmt_from(remotes, url, commit=None):
    commit = commit or git(remotes.folder / "fmt", "rev-parse", "main^").strip()
    return remotes.commit("pytorch", {}, {"third_party/fmt": (url, commit)})


def test_a_submodules_address_follows_insteadof(install, remotes, server):
    install(with_fmt_from(remotes, "https://fmt.invalid/fmt"))
    assert "cannot fetch third_party/fmt from https://fmt.invalid/fmt" in failure()
    configure(f"url.{remotes.folder}/.insteadOf", "https://fmt.invalid/")
    assert checked_out(fetch())["fmt"] == "pinned"


def test_a_server_cannot_name_a_submodule_on_this_disk(install, remotes, server):
    install(with_fmt_from(remotes, str(remotes.folder / "fmt")))
    assert "transport 'file' not allowed" in failure()


def test_a_pinned_commit_has_no_substitute(install, remotes):
    torch = install(with_fmt_from(remotes, "../fmt", "b" * 40))
    assert f"does not have the commit {'b' * 40} of third_party/fmt" in failure()
    assert "fmt" not in checked_out(folders.from_git(torch))


def test_git_that_is_missing_or_old(torch, tmp_path, monkeypatch):
    usual = os.environ["PATH"]
    monkeypatch.setenv("PATH", git_remotes.path_with(tmp_path))
    assert "apt install git" in failure()
    with pytest.raises(TorchdbgError, match="apt install git"):
        routes.ready_tree(torch)
    write(tmp_path, {"bin/git": "#!/bin/sh\necho git version 1.8.3.1\n"})
    (tmp_path / "bin/git").chmod(0o755)
    assert "needs git 2.18 or later" in failure()

    root = fetch(env=os.environ | {"PATH": usual})
    assert fetch() == root


def test_doctor_names_the_interpreter_in_its_advice(new_torch, tmp_path, monkeypatch):
    monkeypatch.setenv("TORCHDBG_CACHE", str(tmp_path / "cache"))
    report = json.loads(harness.run("doctor", "--json", "--python", new_torch).text)
    (finding,) = report["findings"]
    assert finding["advice"].startswith(f"Run `torchdbg source fetch` with `--python {new_torch}`")
