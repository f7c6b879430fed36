"""Hangs, and things that look like them, that need no torch."""

import concurrent.futures
import contextlib
import ctypes
import http.server
import multiprocessing
import os
import queue
import signal
import socket
import subprocess
import sys
import threading
import time
import urllib.request
from pathlib import Path

fork = multiprocessing.get_context("fork")
libc = ctypes.CDLL(None)
first, second = threading.Lock(), threading.RLock()
both = threading.Barrier(2)


def start(function, *arguments):
    thread = threading.Thread(target=function, args=arguments, name=function.__name__, daemon=True)
    thread.start()
    return thread


def in_child(function):
    child = fork.Process(target=function)
    child.start()  # forks
    child.join()  # joins


def heartbeat():
    while True:
        time.sleep(0.05)


def crossed():
    def backwards():
        with second:  # takes second
            both.wait()
            with first:  # wants first
                pass

    start(heartbeat)
    start(backwards)
    first.acquire()  # takes first
    both.wait()
    second.acquire()  # wants second


class Account:
    def __init__(self):
        self.lock = threading.Lock()

    def total(self):
        with self.lock:  # takes it again
            return 0

    def add(self):
        with self.lock:  # takes it once
            return self.total()


def twice():
    Account().add()


def joined():
    lock = fork.Lock()

    def save():
        with lock:  # child wants it
            pass

    with lock:  # parent takes it
        in_child(save)


def mutexes():
    one, other = (ctypes.create_string_buffer(64) for _ in range(2))

    def take(held, wanted):
        libc.pthread_mutex_lock(held)
        both.wait()
        libc.pthread_mutex_lock(wanted)  # wants a mutex

    start(take, one, other)
    take(other, one)


def gil_asleep():
    def hold():
        both.wait()
        ctypes.PyDLL(None).sleep(1000)  # sleeps with the GIL

    start(hold)
    both.wait()
    heartbeat()


def gil_and_mutex():
    mutex = ctypes.create_string_buffer(64)

    def call_back():
        libc.pthread_mutex_lock(mutex)
        both.wait()
        heartbeat()

    start(call_back)
    both.wait()
    ctypes.PyDLL(None).pthread_mutex_lock(mutex)  # locks with the GIL


def gil_at_pipe():
    reader, _ = os.pipe()
    start(heartbeat)
    ctypes.PyDLL(None).read(reader, ctypes.create_string_buffer(1), 1)  # reads with the GIL


class Cache:
    def __init__(self):
        self.changed = threading.Condition()

    def refresh(self, forked):
        self.changed.acquire()  # refresher takes it
        both.wait()
        forked.wait()
        self.changed.release()

    def get(self):
        with self.changed:  # reader wants it
            pass


def condition_at_fork():
    cache, forked = Cache(), threading.Event()
    os.register_at_fork(after_in_parent=forked.set)
    start(cache.refresh, forked)
    both.wait()
    in_child(cache.get)


def mutex_at_fork():
    mutex = ctypes.create_string_buffer(64)

    def hold():
        libc.pthread_mutex_lock(mutex)
        both.wait()
        heartbeat()

    def take():
        libc.pthread_mutex_lock(mutex)  # child wants the mutex

    start(hold)
    both.wait()
    in_child(take)


def own_lock_at_fork():
    def log():
        with first:  # child logs
            pass

    with first:  # forker holds it
        in_child(log)


def pool_at_fork():
    pool = concurrent.futures.ThreadPoolExecutor(1, "decoder")
    pool.submit(int).result()
    in_child(lambda: pool.submit(int).result())  # child uses the pool


def hidden_lock_at_fork():
    @contextlib.contextmanager
    def locked():
        with first:  # the helper waits
            yield

    def hold():
        with locked():  # holder goes through the helper
            both.wait()
            heartbeat()

    def take():
        with locked():
            pass

    start(hold)
    both.wait()
    in_child(take)


def buffer_at_fork():
    pipe = os.fdopen(os.pipe()[0], "rb")
    reader = start(lambda: pipe.read(1))  # holds the buffer's lock
    while not Path(f"/proc/self/task/{reader.native_id}/syscall").read_text().startswith("0 "):
        os.sched_yield()
    in_child(lambda: pipe.read(1))  # wants the buffer's lock


def empty_queue():
    queue.Queue().get()  # nobody puts


def silent_server():
    with socket.create_server(("127.0.0.1", 0)) as server:
        socket.create_connection(server.getsockname(), timeout=1000).recv(1)  # no reply comes


def stopped_child():
    in_child(lambda: os.kill(os.getpid(), signal.SIGSTOP))  # stops itself


def for_a_while():
    end = time.monotonic() + 1.5
    while time.monotonic() < end:
        yield


def computes():
    def work():
        sum(1 for _ in for_a_while())

    work()
    start(work).join()


def sleeps():
    time.sleep(1.5)
    threading.Event().wait(1.5)
    subprocess.run(["sleep", "1.5"], check=True)


def downloads():
    class Slow(http.server.BaseHTTPRequestHandler):
        def do_GET(self):
            self.send_response(200)
            self.end_headers()
            for _ in for_a_while():
                self.wfile.write(b"x")
                time.sleep(0.1)

    server = http.server.HTTPServer(("127.0.0.1", 0), Slow)
    # The server runs outside the job, so that its sleeping cannot be what excuses the wait.
    if sys.argv[2:]:
        print(server.server_port, flush=True)
        server.handle_request()
    else:
        opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        response = opener.open(f"http://127.0.0.1:{os.environ['SLOW_PORT']}/")
        concurrent.futures.ThreadPoolExecutor().submit(response.read).result()


def waits_for_a_slow_holder():
    def hold():
        with first:
            both.wait()
            time.sleep(1.5)

    start(hold)
    both.wait()
    if not first.acquire(blocking=False):
        first.acquire()


def signals_with_locks():
    done = fork.Semaphore(0)
    done.release()
    fork.Process(target=lambda: (time.sleep(1.5), done.release())).start()
    done.acquire()
    done.acquire()
    first.acquire()
    threading.Timer(1.5, first.release).start()
    first.acquire()


def sleeps_in_pools():
    concurrent.futures.ThreadPoolExecutor().submit(time.sleep, 1.5).result()
    fork.Pool(1).map(time.sleep, [1.5])


globals()[sys.argv[1]]()
