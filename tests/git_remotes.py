"""A made-up PyTorch: its repositories, a server for them, and wheels that were built from them."""

import contextlib
import http.server
import os
import shutil
import subprocess
import sys
import threading
from pathlib import Path

from torchdbg.process.interpreter import Interpreter
from torchdbg.process.torch_install import TorchInstall

NATIVE = "aten/src/ATen/native"
HEADER = {"c10/core/Device.h": "struct Device;\n"}
_GIT = shutil.which("git")


def git(folder, *arguments, stdin=None):
    command = [_GIT, "-C", folder, *arguments]
    return subprocess.run(command, input=stdin, capture_output=True, check=True).stdout.decode()


def isolate(home, monkeypatch):
    """Give git a configuration of the test's own, in which the public host leads nowhere."""
    for name in list(os.environ):
        if name.startswith(("GIT_", "TORCHDBG_GIT")) or name.lower().endswith("_proxy"):
            monkeypatch.delenv(name)
    monkeypatch.setenv("HOME", str(home))
    monkeypatch.setenv("XDG_CONFIG_HOME", str(home / ".config"))
    monkeypatch.setenv("GIT_CONFIG_NOSYSTEM", "1")
    monkeypatch.setenv("TORCHDBG_CACHE", str(home / "cache"))
    configure(f"url.{home}/nowhere/.insteadOf", "https://")


def configure(name, value):
    git("/", "config", "--global", "--add", name, str(value))


def path_with(home, *programs):
    """A value for PATH that has only these."""
    (home / "bin").mkdir()
    for name in programs:
        (home / "bin" / name).symlink_to(shutil.which(name))
    return str(home / "bin")


def write(folder, files):
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text)


def make_torch(site, commit, version="9.9.0+cpu", headers=()):
    record = f"__version__ = {version!r}\ngit_version = {commit!r}\n"
    write(site / "torch", {"__init__.py": "", "version.py": record})
    write(site / "torch/include", HEADER | {"fbgemm/Fbgemm.h": ""} | dict(headers))
    return TorchInstall(site / "torch", Interpreter(Path(sys.executable)))


class Remotes:
    """No pinned commit is the tip of a branch, and the wheel's is not its release's tag."""

    def __init__(self, folder):
        self.folder = folder
        templates = "include/oneapi/dnnl"
        onednn = self._library(
            "onednn",
            {
                "CMakeLists.txt": "cmake_minimum_required(VERSION 3.1.0)\n"
                'set(PROJECT_VERSION "7.5.3")',
                "include/dnnl.hpp": '#include "oneapi/dnnl/dnnl_config.h"\n'
                '#include "oneapi/dnnl/dnnl_version.h"\n',
                f"{templates}/dnnl_version.h.in": "#define MINOR @DNNL_VERSION_MINOR@\n",
                f"{templates}/dnnl_config.h.in": "#cmakedefine01 BUILD_TRAINING\n",
            },
        )
        ideep = {"include/ideep.hpp": "#include <dnnl.hpp>\n"}
        fbgemm = {"include/fbgemm/Fbgemm.h": ""}
        asmjit = self._library("asmjit", {"src/asmjit/core.h": ""})
        submodules = {
            "third_party/fmt": self._library("fmt", {"include/fmt/format.h": ""}),
            "third_party/ideep": self._library("ideep", ideep, {"mkl-dnn": onednn}),
            "third_party/pocketfft": self._library("pocketfft", {"pocketfft_hdronly.h": ""}),
            "third_party/fbgemm": self._library("fbgemm", fbgemm, {"external/asmjit": asmjit}),
            "third_party/cutlass": ("../absent", "c" * 40),
        }
        files = HEADER | {
            ".gitattributes": "*.cpp text filter=lfs ident\n",
            "version.txt": "9.9.0a0\n",
            f"{NATIVE}/RNN.cpp": '#include "Common.h"\n'
            "static_assert(MINOR == 5 * BUILD_TRAINING);\n",
            f"{NATIVE}/Common.h": "#include <ideep.hpp>\n",
            f"{NATIVE}/Fft.cpp": "// $Id$\n#include <pocketfft_hdronly.h>\n#include <mkl.h>\n",
            f"{NATIVE}/Large.cpp": "\n" * 200_000,
        }
        self.commit("pytorch", {"which": "first"})
        self.wheel_commit = self.commit("pytorch", files | {"which": "wheel"}, submodules)
        self.tagged_commit = self.commit("pytorch", {"which": "tag"})
        identity = ("-c", "user.name=test", "-c", "user.email=test@localhost")
        git(folder / "pytorch", *identity, "tag", "-am", "Release", "v9.9.0", "main")
        self.commit("pytorch", {"which": "newest"})

    def _library(self, name, files, submodules=None):
        self.commit(name, {"which": "first"})
        pinned = self.commit(name, files | {"which": "pinned"}, submodules)
        self.commit(name, {"which": "newest"})
        return f"../{name}", pinned

    def commit(self, name, files, submodules=None):
        """Add to a repository's main branch. `submodules` maps paths to (address, commit)."""
        repository = self.folder / name
        script = "commit refs/heads/main\nmark :1\ncommitter t <t@localhost> 1 +0000\ndata 0\n"
        if repository.exists():
            script += "from refs/heads/main^0\n"
        else:
            git("/", "init", "--bare", "--template=", repository)
        for path, (url, pinned) in (submodules or {}).items():
            script += f"M 160000 {pinned} {path}\n"
            section = f'[submodule "named.{path}"]\n\tpath = {path}\n\turl = {url}\n'
            files = files | {".gitmodules": files.get(".gitmodules", "") + section}
        for path, text in files.items():
            script += f"M 644 inline {path}\ndata {len(text.encode())}\n{text}\n"
        script += "\nget-mark :1\n"
        return git(repository, "fast-import", "--quiet", stdin=script.encode()).strip()


class Server(http.server.ThreadingHTTPServer):
    """Git over HTTP. `faults` maps a repository to "drop", "stall" or "password"."""

    def __init__(self, folder):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.folder, self.url = folder, f"http://127.0.0.1:{self.server_port}"
        self.faults = {}
        # The repository of each pack that was sent, whole or not.
        self.packs = []
        # Under protocol 0, git gives out only the commits that its refs name.
        self.by_hash = True
        self.stalled, self.go_on = threading.Event(), threading.Event()
        threading.Thread(target=self.serve_forever, args=[0.01]).start()

    def __exit__(self, *_):
        self.go_on.set()
        self.shutdown()
        self.server_close()


class _Handler(http.server.BaseHTTPRequestHandler):
    def do_GET(self):
        server = self.server
        path, _, query = self.path.partition("?")
        name = path.split("/")[1]
        fault = server.faults.get(name)
        if fault == "password":
            self.wfile.write(b'HTTP/1.0 401 No\r\nWWW-Authenticate: Basic realm="x"\r\n\r\n')
            return
        variables = {
            "GIT_PROJECT_ROOT": str(server.folder),
            "GIT_HTTP_EXPORT_ALL": "1",
            "GIT_PROTOCOL": self.headers.get("Git-Protocol", "") if server.by_hash else "",
            "PATH_INFO": path,
            "QUERY_STRING": query,
            "REQUEST_METHOD": self.command,
            "CONTENT_TYPE": self.headers.get("Content-Type", ""),
            "HTTP_CONTENT_ENCODING": self.headers.get("Content-Encoding", ""),
        }
        request = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        done = subprocess.run(
            [_GIT, "http-backend"], input=request, env=variables, capture_output=True
        )
        headers, _, body = done.stdout.partition(b"\r\n\r\n")
        status = b"404 No" if b"Status: 404" in headers else b"200 OK"
        reply = b"HTTP/1.0 %s\r\nContent-Length: %d\r\n%s\r\n\r\n" % (status, len(body), headers)
        reply += body
        with contextlib.suppress(ConnectionError):
            if b"PACK" in body:
                server.packs.append(name)
                if fault:
                    self.wfile.write(reply[:-60])
                    if fault == "drop":
                        return
                    reply = reply[-60:]
                    server.stalled.set()
                    server.go_on.wait()
            self.wfile.write(reply)

    do_POST = do_GET

    def log_message(self, *_):
        pass
