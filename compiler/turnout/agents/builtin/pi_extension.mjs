// An extension that holds pi to the role in role.json, beside this file. pi itself never asks or denies.

import { spawnSync } from "node:child_process";
import { readFileSync, realpathSync, statSync } from "node:fs";
import { homedir } from "node:os";
import { dirname, resolve } from "node:path";
import { fileURLToPath } from "node:url";

const SHELLS = ["bash", "powershell"];
const SEARCHES = ["grep", "find", "ls"];

export default function (pi) {
  const role = JSON.parse(readFileSync(new URL("role.json", import.meta.url), "utf8"));

  // The command line has this flag, so pi refuses to start if this extension is not loaded.
  pi.registerFlag("turnout-role", { type: "string", description: "Set by Turnout" });

  // Older releases have no flag that adds to the tools which pi's settings choose.
  pi.on("session_start", () => {
    if (role.tools.length) pi.setActiveTools([...new Set([...pi.getActiveTools(), ...role.tools])]);
  });

  if (role.instructions) instruct(pi, role.instructions);
  if (role.gate) guard(pi, role.gate);
  if (role.hidden.length) filterSearches(pi, role.hidden);
}

// Its flag for this would take the place of the user's APPEND_SYSTEM.md.
function instruct(pi, instructions) {
  pi.on("before_agent_start", (event) => {
    const options = event.systemPromptOptions;
    options.appendSystemPrompt = [options.appendSystemPrompt, instructions].filter(Boolean).join("\n\n");
    // Older releases have built the prompt by now.
    if (!event.systemPrompt.includes(instructions)) return { systemPrompt: `${event.systemPrompt}\n\n${instructions}` };
  });
}

function guard(pi, gate) {
  pi.on("tool_call", ({ toolName, input }, { cwd }) => {
    if (![...SHELLS, ...SEARCHES, "read", "edit", "write"].includes(toolName)) return;
    const path = asPiReads(input.path || ".");
    const given = SHELLS.includes(toolName) ? { command: input.command } : { paths: spellings(toolName, path) };
    const call = JSON.stringify({ tool_name: toolName, tool_input: given, cwd });
    const { status, stderr } = spawnSync(gate[0], gate.slice(1), { input: call, encoding: "utf8" });
    if (status !== 0) return { block: true, reason: stderr?.trim() };
  });
}

function asPiReads(path) {
  const plain = path.replace(/[\u00a0\u2000-\u200a\u202f\u205f\u3000]/g, " ").replace(/^@/, "");
  return plain.startsWith("file://") ? fileURLToPath(plain) : plain.replace(/^~(?=\/|$)/, homedir);
}

// If a file is missing, `read` tries its name as macOS would write it.
function spellings(tool, path) {
  if (tool !== "read") return [path];
  const forms = [path, path.normalize("NFD")].flatMap((each) => [each, each.replaceAll("'", "\u2019")]);
  return [...new Set([...forms, path.replace(/ (AM|PM)\./gi, "\u202f$1.")])];
}

// Each line of a search's result starts with a path, from the folder that was searched.
function filterSearches(pi, patterns) {
  const hidden = new RegExp(`^(?:${patterns.join("|")})$`, process.platform === "darwin" ? "si" : "s");
  pi.on("tool_result", ({ toolName, input, content, isError }, { cwd }) => {
    if (isError || !SEARCHES.includes(toolName)) return;
    try {
      const searched = resolve(cwd, asPiReads(input.path || "."));
      const folder = statSync(searched).isDirectory() ? searched : dirname(searched);
      const roots = [folder, realpathSync(folder)];
      const hides = (name) => roots.some((root) => hidden.test(resolve(root, name)));
      const lines = content.flatMap((each) => each.text.split("\n"));
      const shown = lines.filter((line) => !pathsIn(toolName, line).some(hides));
      return shown.length < lines.length ? result(shown.join("\n").trim() || "No matches found") : undefined;
    } catch (error) {
      return { ...result(error.message), isError: true }; // after an exception, pi would show it all
    }
  });
}

// grep puts `:1: ` after the path, or `-1- ` on a line of context. A file's name may hold those too.
function pathsIn(tool, line) {
  return tool === "grep" ? [...line.matchAll(/(?=([:-])\d+\1 )/g)].map(({ index }) => line.slice(0, index)) : [line];
}

// `details` would keep the whole output.
const result = (text) => ({ content: [{ type: "text", text }], details: {} });
