"""Runs in the sandbox: imports a module from the working folder, and prints the repr of each expression."""

import importlib
import json
import sys

sys.path.append(".")
module, *expressions = sys.argv[1:]
names = vars(importlib.import_module(module))
print("\n" + json.dumps([repr(eval(expression, dict(names))) for expression in expressions]))
