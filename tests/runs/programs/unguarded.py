import concurrent.futures
import multiprocessing
import sys


def main():
    if sys.argv[1] == "pool":
        multiprocessing.get_context("spawn").Pool(1).map(abs, [1])  # starts a pool
    context = multiprocessing.get_context("forkserver")
    concurrent.futures.ProcessPoolExecutor(1, context).submit(abs, 1).result()  # starts an executor


main()  # runs unguarded
