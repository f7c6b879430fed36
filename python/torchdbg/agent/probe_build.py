"""Run alone in the target's interpreter: says how its torch was built."""

import json
import sysconfig

import torch


def main() -> None:
    answer = {
        "config": torch.__config__.show(),
        "cxx11_abi": bool(torch._C._GLIBCXX_USE_CXX11_ABI),
        "python_include": sysconfig.get_path("include"),
    }
    print(json.dumps(answer))


if __name__ == "__main__":
    main()
