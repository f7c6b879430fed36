"""Run alone in the target's interpreter: says where its torch is, without importing it."""

import importlib.util
import json
import os
import sys


def main() -> None:
    spec = importlib.util.find_spec("torch")
    folders = [os.path.dirname(spec.origin)] if spec and spec.origin else []
    # An editable install by scikit-build-core keeps what was built apart from the Python files.
    folders += list(spec.submodule_search_locations or ()) if spec and folders else []
    built = (
        each for each in folders if os.path.exists(os.path.join(each, "lib", "libtorch_cpu.so"))
    )
    package = next(built, folders[0] if folders else None)
    print(json.dumps({"version": list(sys.version_info[:3]), "torch": package}))


if __name__ == "__main__":
    main()
