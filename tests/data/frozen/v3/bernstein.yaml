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
      commands: [pytest]
      pass_env: [OPENAI_API_KEY]
