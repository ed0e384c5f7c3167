// One conversation through Paperclip's adapter. The arguments are Claude Code's path and the prompts.
import { execute } from "@paperclipai/adapter-claude-local/server";

const [claude, ...prompts] = process.argv.slice(2);
const agent = { id: "agent", companyId: "company", name: "Developer", adapterType: "claude_local", adapterConfig: {} };
let runtime = { sessionId: null, sessionParams: null };
for (const [number, promptTemplate] of prompts.entries()) {
  const config = { engine: "cli", command: claude, cwd: process.cwd(), model: "sonnet", promptTemplate };
  let seen = "";
  const onLog = async (_, text) => void (seen += text);
  const run = await execute({ runId: `run-${number}`, agent, runtime, config, context: {}, onLog });
  const failed = run.exitCode !== 0 || Boolean(run.errorCode || run.errorMessage || run.clearSession);
  const output_tokens = run.resultJson?.usage?.output_tokens;
  console.log(JSON.stringify({ answer: run.summary, failed, session: run.sessionId, output_tokens, seen }));
  runtime = { sessionId: run.sessionId, sessionParams: run.sessionParams };
}
