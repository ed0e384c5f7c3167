"""All that Turnout knows of each agent CLI. Nothing here starts a process."""
