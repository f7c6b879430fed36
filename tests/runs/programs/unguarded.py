import concurrent.futures
import multiprocessing
import sys


def main():
    if sys.argv[1] == "pool":
        multiprocessing.get_context("spawn").Pool(1).map(abs, [1])  # starts a pool
    if sys.argv[1] == "method":
        multiprocessing.set_start_method("spawn")  # sets the method
        concurrent.futures.ProcessPoolExecutor(1).submit(abs, 1).result()
    context = multiprocessing.get_context("forkserver")
    concurrent.futures.ProcessPoolExecutor(1, context).submit(abs, 1).result()  # starts an executor


main()  # runs unguarded
