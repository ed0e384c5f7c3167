// One conversation on the TypeScript SDK. The arguments are Claude Code's path and the prompts.
import { query } from "@anthropic-ai/claude-agent-sdk";

const [claude, ...prompts] = process.argv.slice(2);
let endTurn;

async function* turns() {
  for (const text of prompts) {
    const ended = new Promise((resolve) => (endTurn = resolve));
    yield { type: "user", message: { role: "user", content: [{ type: "text", text }] }, parent_tool_use_id: null };
    await ended;
  }
}

const options = { model: "sonnet", permissionMode: "acceptEdits", systemPrompt: "Be brief." };
let messages = [];
for await (const message of query({ prompt: turns(), options: { ...options, pathToClaudeCodeExecutable: claude } })) {
  if (message.type !== "result") {
    messages.push(message);
    continue;
  }
  const blocks = messages.filter((each) => each.type === "assistant").flatMap((each) => each.message.content);
  const calls = blocks.filter((each) => each.type === "tool_use").length;
  const { result: answer, is_error: failed, session_id: session, usage: { output_tokens } } = message;
  console.log(JSON.stringify({ answer, failed, session, output_tokens, calls, seen: JSON.stringify(messages) }));
  messages = [];
  endTurn();
}
