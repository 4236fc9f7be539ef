name: word-count
version: 1
description: Counts the words in a text.
input_schema:
  type: object
  required: [text]
  properties: {text: {type: string}}
output_schema: {type: object, additionalProperties: {type: integer}}
limits: {input: 8KiB, cpu: 1s}
