"""Run alone in the target's interpreter: says where its torch is, without importing it."""

import importlib.util
import json
import os
import sys


def main() -> None:
    spec = importlib.util.find_spec("torch")
    package = os.path.dirname(spec.origin) if spec and spec.origin else None
    print(json.dumps({"version": list(sys.version_info[:3]), "torch": package}))


if __name__ == "__main__":
    main()
