provider_availability:
  roles:
    developer:
      conformance_floor: advanced
      chain:
        - {adapter: claude, model: opus, conformance: expert}
        - {adapter: codex, model: gpt-5.2, conformance: advanced}

turnout:
  roles:
    developer:
      permissions: edit
      mcp: [docs, tracker/search]
      dirs: [..]
      deny: [.env, secrets/**]
      accept: {codex: [hooks]}
