"""Run alone in the target's interpreter: says where its environment keeps C and C++ headers."""

import importlib.util
import json
import os
import site
import sys
import sysconfig


def python_includes() -> list[str]:
    folders = [sysconfig.get_path("include")]
    if (numpy := importlib.util.find_spec("numpy")) and numpy.origin:
        package = os.path.dirname(numpy.origin)
        folders += [os.path.join(package, core, "include") for core in ("_core", "core")]
    return folders


def package_includes() -> list[str]:
    prefixes = [sys.prefix, *([site.getuserbase()] if site.ENABLE_USER_SITE else [])]
    # The compiler must find the system's own folders in its own order.
    own = (each for each in prefixes if each not in ("/usr", "/usr/local"))
    return list(filter(os.path.isdir, (os.path.join(each, "include") for each in own)))


if __name__ == "__main__":
    print(json.dumps({"python": python_includes(), "packages": package_includes()}))
