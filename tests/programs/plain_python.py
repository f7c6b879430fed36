import json
import sys
import threading


def double(number):
    doubled = number * 2
    return doubled


def total(numbers):
    result = 0
    for number in numbers:
        result += double(number)
    return result  # after the loop


def failing():
    raise ValueError("planned")


def in_thread():
    marker = "from a thread"
    return marker


def main():
    scale = 3
    text = json.dumps([1, 2, 3])
    answer = total(
        json.loads(text),
    )
    try:
        failing()
    except ValueError:
        print("caught")
    thread = threading.Thread(target=in_thread)
    thread.start()
    thread.join()
    print("answer", answer * scale)


main()
sys.exit(7)
