- id: turnout-compile-check
  name: turnout compile --check
  description: Fails when the policy is invalid, or generated/ is stale.
  entry: turnout compile --check
  language: python
  files: ^(\.bernstein/)?bernstein\.ya?ml$|^generated/
  pass_filenames: false
