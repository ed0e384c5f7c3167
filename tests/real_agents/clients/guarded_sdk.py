"""A program on the Python SDK with hooks, a permission callback and an in-process tool: `guarded_sdk.py CLAUDE TURNS`.

It prints each message that it gets, and each call of its own functions, as a line of JSON.
"""

import asyncio
import dataclasses
import json
import sys

import claude_agent_sdk as sdk


def note(kind, facts):
    print(json.dumps({"kind": kind, "facts": facts}, default=str), flush=True)


@sdk.tool("add", "Adds two numbers", {"a": int, "b": int})
async def add(given):
    note("tool", given)
    return {"content": [{"type": "text", "text": f"the sum is {given['a'] + given['b']}"}]}


async def before_a_command(given, *_):
    note("hook", given)
    if "forbidden" not in given["tool_input"]["command"]:
        return {}
    decision = {"hookEventName": "PreToolUse", "permissionDecision": "deny", "permissionDecisionReason": "Not that."}
    return {"hookSpecificOutput": decision}


async def may_use(tool, given, _):
    note("callback", [tool, given])
    return sdk.PermissionResultDeny(message="Not there.") if "secret" in str(given) else sdk.PermissionResultAllow()


async def main(claude, turns):
    options = sdk.ClaudeAgentOptions(
        cli_path=claude,
        model="sonnet",
        hooks={"PreToolUse": [sdk.HookMatcher(matcher="Bash", hooks=[before_a_command])]},
        can_use_tool=may_use,
        mcp_servers={"sums": sdk.create_sdk_mcp_server("sums", tools=[add])},
        include_partial_messages=True,
        stderr=lambda line: print(line, file=sys.stderr),
    )
    async with sdk.ClaudeSDKClient(options) as client:
        note("server", await client.get_server_info())
        for number in range(int(turns)):
            await client.query(f"This is turn {number + 1}.")
            async for message in client.receive_response():
                note(type(message).__name__, dataclasses.asdict(message))
            await client.set_model("opus")


asyncio.run(main(*sys.argv[1:]))
