name: json-format
version: 1
description: Formats a JSON document with sorted keys, a two-space indent and raw Unicode.
input_schema: {}
output_schema: {}
