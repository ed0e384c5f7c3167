"""A script in place of Claude Code that tells how much of its subscription is used, in the real one's events."""

import json

STARTED = {"type": "system", "subtype": "init", "session_id": "s-1"}
SAID = {"type": "assistant", "message": {"content": [{"type": "text", "text": "Done."}]}}
ENDED = {"type": "result", "subtype": "success", "result": "Done.", "num_turns": 1, "usage": {"output_tokens": 1}}


def limits(overage=False, **windows):
    named = {name: {"utilization": used, "resetsAt": reset} for name, (used, reset) in windows.items()}
    info = {"status": "allowed", "isUsingOverage": overage, "unifiedWindows": named}
    return {"type": "rate_limit_event", "rate_limit_info": info}


def printing(*events):
    return "".join(f"echo '{json.dumps(each)}'\n" for each in events)


def claude_reports(site, event, **options):
    site.install("claude", script=printing(STARTED, event, SAID, ENDED))
    assert site.json("run", "developer", "Go.", **options)["attempts"][-1]["adapter"] == "claude"
