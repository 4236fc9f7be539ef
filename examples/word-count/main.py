"""Counts the words in a text."""

import json
from collections import Counter

with open("input.json") as source:
    words = json.load(source)["text"].lower().split()
with open("output/result.json", "w") as result:
    print(json.dumps(Counter(words)), file=result)
