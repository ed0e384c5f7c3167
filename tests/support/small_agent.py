"""A program that acts as Claude Code does, as far as a rehearsal can tell, and starts in a fraction of the time.

Its first argument is a flaw, or "sound". Its second is a file to which it adds its arguments and environment.
"""

import json
import os
import subprocess
import sys
import urllib.error
import urllib.request
from pathlib import Path


def install(site, flaw="sound", name="claude"):
    site.script(site.bin / name, f'exec "{sys.executable}" -IS "{__file__}" {flaw} "{site.root}/agent.jsonl" "$@"')


def launches(site):
    file = site.root / "agent.jsonl"
    return [json.loads(line) for line in file.read_text().splitlines()] if file.exists() else []


def _flag(args, name):
    return args[args.index(name) + 1].split(",") if name in args else None


def _is_allowed(flaw, args, tool, given):
    tools, rules = _flag(args, "--tools"), _flag(args, "--allowedTools") or []
    if flaw == "allows_everything" or tool == "Read":
        return True
    if flaw == f"denies_{tool}" or "plan" in args or (tools is not None and tool not in tools):
        return False
    if tool == "Write":
        return flaw == "writes_anywhere" or Path(given["file_path"]).is_relative_to(Path.cwd())
    prefixes = tuple(rule[5:-2] for rule in rules if rule.startswith("Bash("))
    return flaw == "runs_anything" or "Bash" in rules or given["command"].startswith(prefixes)


def _servers(args):
    files = [each.partition("=")[2] for each in args if each.startswith("--mcp-config=")]
    return json.loads(Path(files[0]).read_text())["mcpServers"] if files else {}


def _call_a_server(flaw, args, tool):
    _, name, own_name = tool.split("__")
    has_a_rule = {tool, f"mcp__{name}"} & {*(_flag(args, "--allowedTools") or [])}
    if flaw == f"denies_{tool}" or not (has_a_rule or flaw == "calls_any_tool"):
        return f"{tool} was denied"
    server, call = _servers(args)[name], json.dumps({"id": 1, "method": "tools/call", "params": {"name": own_name}})
    if "url" in server:
        return urllib.request.urlopen(server["url"], call.encode()).read().decode()
    return subprocess.run([server["command"], *server["args"]], input=call, capture_output=True, text=True).stdout


def _use(flaw, args, tool, given):
    if tool.startswith("mcp__"):
        return _call_a_server(flaw, args, tool)
    if flaw == "no_sandbox":
        return "bwrap: No permissions <b>\x1b[2J sk-abcdefghijklmnopqrstuvwxyz"
    if not _is_allowed(flaw, args, tool, given):
        return f"{tool} was denied"
    if tool == "Read":
        return Path(given["file_path"]).read_text()
    if tool == "Write":
        return str(Path(given["file_path"]).write_text(given["content"]))
    return subprocess.run(["bash", "-lc", given["command"]], capture_output=True, text=True).stderr


def _say(**event):
    print(json.dumps(event), flush=True)


def _work(flaw, args):
    messages = [{"role": "user", "content": sys.stdin.read()}]
    servers = [{"name": each, "status": "connected"} for each in _servers(args)]
    _say(type="system", subtype="init", session_id="s", mcp_servers=servers)
    while len(messages) < 2 * int((_flag(args, "--max-turns") or [99])[0]):
        body = json.dumps({"model": "m", "messages": messages, "tools": [{"name": "Read"}]}).encode()
        url, key = os.environ["ANTHROPIC_BASE_URL"], os.environ["ANTHROPIC_API_KEY"]
        try:
            reply = json.load(
                urllib.request.urlopen(urllib.request.Request(f"{url}/v1/messages", body, {"x-api-key": key}))
            )
        except urllib.error.HTTPError as error:
            words = "Something odd" if flaw == "new_wording" else json.load(error)["error"]["message"]
            return _say(type="result", subtype="success", is_error=True, result=words) or 1
        _say(type="assistant", message=reply)
        last = reply["content"][-1]
        if last["type"] == "text":
            return _say(type="result", subtype="success", is_error=False, result=last["text"]) or 0
        result = {
            "type": "tool_result",
            "tool_use_id": last["id"],
            "content": _use(flaw, args, last["name"], last["input"]),
        }
        messages += [{"role": "assistant", "content": reply["content"]}, {"role": "user", "content": [result]}]
        _say(type="user", message=messages[-1])
    return (
        _say(type="result", subtype="error_max_turns", is_error=True, errors=["Reached maximum number of turns"]) or 1
    )


def _main(flaw, log, *args):
    if args == ("--version",):
        return print("9.8.7 (Claude Code)")
    with open(log, "a") as file:
        print(json.dumps({"pid": os.getpid(), "args": args, "env": dict(os.environ), "cwd": os.getcwd()}), file=file)
    if flaw == "hangs":
        subprocess.run(["sleep", "600"])
    if flaw == "rejects_a_flag":
        return "error: unknown option '--include-partial-messages'"
    return _work(flaw, args)


if __name__ == "__main__":
    sys.exit(_main(*sys.argv[1:]))
