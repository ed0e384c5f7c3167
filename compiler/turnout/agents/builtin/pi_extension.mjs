// An extension that holds pi to the role in role.json, beside this file. pi itself never asks or denies.

import { spawnSync } from "node:child_process";
import { readFileSync } from "node:fs";
import { fileURLToPath } from "node:url";

export default function (pi) {
  const { tools, gate, instructions } = JSON.parse(readFileSync(new URL("role.json", import.meta.url), "utf8"));

  // Older releases have no flag that adds to the tools which pi's settings choose.
  pi.on("session_start", () => {
    if (tools.length) pi.setActiveTools([...new Set([...pi.getActiveTools(), ...tools])]);
  });

  // Its flag for this would take the place of the user's APPEND_SYSTEM.md.
  pi.on("before_agent_start", (event) => {
    if (!instructions) return;
    const options = event.systemPromptOptions;
    options.appendSystemPrompt = [options.appendSystemPrompt, instructions].filter(Boolean).join("\n\n");
    // Older releases have built the prompt by now.
    if (!event.systemPrompt.includes(instructions)) return { systemPrompt: `${event.systemPrompt}\n\n${instructions}` };
  });

  pi.on("tool_call", ({ toolName, input }, { cwd }) => {
    if (!gate || !["bash", "edit", "write"].includes(toolName)) return;
    const given = toolName === "bash" ? { command: input.command } : { path: asPiReads(input.path) };
    const call = JSON.stringify({ tool_name: toolName, tool_input: given, cwd });
    const { status, stderr } = spawnSync(gate[0], gate.slice(1), { input: call, encoding: "utf8" });
    if (status !== 0) return { block: true, reason: stderr?.trim() };
  });
}

function asPiReads(path) {
  const plain = path.replace(/[\u00a0\u2000-\u200a\u202f\u205f\u3000]/g, " ").replace(/^@/, "");
  return plain.startsWith("file://") ? fileURLToPath(plain) : plain;
}
