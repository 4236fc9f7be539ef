"""Writes the input again with sorted keys, a two-space indent and raw Unicode."""

import json
import sys

# The input's size bounds an integer's digits already.
if hasattr(sys, "set_int_max_str_digits"):
    sys.set_int_max_str_digits(0)

with open("input.json", "rb") as source:
    value = json.loads(source.read().decode())
text = json.dumps(value, sort_keys=True, indent=2, ensure_ascii=False, allow_nan=False)
with open("output/result.json", "wb") as result:
    result.write(text.encode() + b"\n")
