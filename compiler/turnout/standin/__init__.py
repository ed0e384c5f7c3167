"""`turnout-claude`: the way in for programs that were written for `claude -p` or an Agent SDK."""
