"""Print, as JSON, the dispatcher's table of each operator that `import torch` registers."""

import json
import re

import torch

_ENTRY = re.compile(r"^(\w+)(?:\[alias\])?: (.*?) ?(?:::.*)?\[ ([\w ]+) \]$", re.MULTILINE)


def main() -> None:
    operators = {}
    for name in torch._C._dispatch_get_all_op_names():
        dump = torch._C._dispatch_dump(name)
        if not (schema := re.search(r"^schema: (?!\(none\))(.*)", dump, re.MULTILINE)):
            continue
        entries = {
            key: [origin.removeprefix("registered at "), "fallthrough" in form]
            for key, origin, form in _ENTRY.findall(dump)
        }
        operators[name] = {"schema": schema[1], "entries": entries}
    print(json.dumps(operators))


if __name__ == "__main__":
    main()
