"""One conversation on the Python SDK. The arguments are Claude Code's path and the prompts."""

import asyncio
import json
import sys

from claude_agent_sdk import AssistantMessage, ClaudeAgentOptions, ClaudeSDKClient, ToolUseBlock


async def main(claude, *prompts):
    options = ClaudeAgentOptions(
        cli_path=claude, model="sonnet", permission_mode="acceptEdits", system_prompt="Be brief."
    )
    async with ClaudeSDKClient(options) as client:
        for prompt in prompts:
            await client.query(prompt)
            *messages, result = [each async for each in client.receive_response()]
            blocks = [block for each in messages if isinstance(each, AssistantMessage) for block in each.content]
            turn = {"answer": result.result, "failed": result.is_error, "session": result.session_id}
            turn |= {"output_tokens": result.usage["output_tokens"], "seen": repr(messages)}
            print(json.dumps(turn | {"calls": sum(isinstance(each, ToolUseBlock) for each in blocks)}))


asyncio.run(main(*sys.argv[1:]))
