# Try it in a scratch repository with one commit, on a branch that is not the default one:
#
#   stell step steps.yaml         # two steps land, and the third waits
#   stell approvals               # shows what it asks for, and its id
#   stell approvals approve ID
#   stell step steps.yaml         # goes on from the third

# It lands only if its checks pass on the result, and it changed nothing but greet.sh.
- id: write
  action: write
  tool: write_file
  args:
    path: greet.sh
    content: |
      echo "Hello, $1!"
  outputs: [greet.sh]
  checks:
    - [sh, -n, greet.sh]
    - test "$(sh greet.sh world)" = "Hello, world!"
  commit: Add a greeting

# The project is read-only here. If this fails, the commit above is taken back.
- id: look
  action: read
  command: git show --stat
  inputs: [greet.sh]

# Changing git's own files needs a person's approval.
- id: tag
  action: commit
  command: [git, tag, greeting-1]
