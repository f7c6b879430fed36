"""Crashes, kills and exceptions that need no torch."""

import ctypes
import faulthandler
import functools
import mmap
import multiprocessing
import os
import pickle
import signal
import subprocess
import sys
import threading
import time

libc = ctypes.CDLL(None)


def in_child(function, method="fork"):
    child = multiprocessing.get_context(method).Process(target=function)
    child.start()
    child.join()
    sys.exit(bool(child.exitcode))


def bad_pointer():
    faulthandler.enable()
    thread = threading.Thread(target=lambda: libc.strlen(ctypes.c_void_p(0x12340000)))  # reads it
    thread.start()
    thread.join()


def abort():
    os.abort()  # aborts


def spawned_abort():
    in_child(abort, "spawn")


def overflow():
    def deeper(_):
        return list(map(deeper, [0]))  # recurses

    import resource

    resource.setrlimit(resource.RLIMIT_STACK, (1 << 19, resource.RLIM_INFINITY))
    sys.setrecursionlimit(1 << 30)
    deeper(0)


def cut_file():
    with open("shard <1>.bin", "w+b") as file:
        file.truncate(1 << 16)
        view = mmap.mmap(file.fileno(), 0)
        file.truncate(100)
        return view[40_000]  # reads past the cut


def full_shm():
    with open("/dev/shm/batch", "w+b") as file:
        file.truncate(8 << 20)
        os.unlink(file.name)
        mmap.mmap(file.fileno(), 0).write(bytes(8 << 20))  # fills it


def grow(step):
    """Slowly enough to be seen on a busy machine. Then something outside Python kills it."""
    for number in range(20):
        step(number)
        time.sleep(0.1)
    subprocess.run(["sh", "-c", f"kill -9 {os.getpid()}"], check=False)


class Loader:
    def __init__(self):
        self.seen, self.cache = [], {}

    def load(self, number):
        self.seen.append(number)
        self.cache[number] = b"x" * (8 << 20)  # caches it


def cache():
    grow(Loader().load)


@functools.cache  # remembers it
def decode(number):
    return b"x" * (8 << 20)


def decode_all():
    grow(decode)


def remembered():
    in_child(decode_all, "forkserver")


def terminated():
    child = multiprocessing.Process(target=signal.pause)
    child.start()
    child.kill()
    child.join()


def divide(number):
    return 1 / number  # divides


def in_pool():
    with multiprocessing.Pool(2) as pool:
        pool.map(divide, [1, 0])


def handled():
    with multiprocessing.Pool(1) as pool:
        pool.apply_async(divide, [0]).wait()


def chained():
    try:
        divide(0)
    except ZeroDivisionError as error:
        raise ValueError("<script>alert(1)</script>\x1b[2J\nsecond line") from error  # wraps it


def in_thread():
    thread = threading.Thread(target=divide, args=[0])
    thread.start()
    thread.join()


def crash_in_pool():
    multiprocessing.Pool(2).apply(abort)


def same_twice():
    with multiprocessing.Pool(1) as pool:
        pool.apply_async(divide, [0]).wait()
        pool.apply(divide_again, [0])


def divide_again(number):
    return 2 / number  # divides again


def prints_and_exits():
    subprocess.run([sys.executable, "-c", "import absent"], check=False)
    try:
        divide(0)
    except ZeroDivisionError:
        sys.exit(1)


def watchdog():
    def child():
        loader = Loader()
        for number in range(20):
            loader.load(number)
            time.sleep(0.1)
        grown.set()
        signal.pause()

    grown, process = multiprocessing.Event(), multiprocessing.Process(target=child)
    process.start()
    grown.wait()
    process.kill()
    process.join()
    sys.exit(1)


class Manager(multiprocessing.Process):
    def work(self):
        pass

    def run(self):
        child = multiprocessing.get_context("spawn").Process(target=self.work)
        child.start()
        child.join()
        os._exit(child.exitcode)


def unchanged():
    def keep(name="kept"):
        variables = locals()
        with threading.Lock():
            ready.set()
            done.wait()
        assert variables["name"] == name

    ready, done, thread = threading.Event(), threading.Event(), threading.Thread(target=keep)
    thread.start()
    ready.wait()
    manager = Manager()
    manager.start()
    done.set()
    manager.join()
    assert pickle.loads(pickle.dumps(sys.exit)) is sys.exit
    sys.exit(manager.exitcode)


def signals():
    def answer(number, _frame):
        os.write(1, f"got {signal.Signals(number).name}\n".encode())
        if number == signal.SIGTERM:
            sys.exit(7)

    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGUSR1):
        signal.signal(number, answer)
    subprocess.Popen(["sleep", "1000"], start_new_session=True)
    print("ready", flush=True)
    while True:
        time.sleep(1000)


if __name__ == "__main__":
    globals()[sys.argv[1]]()
