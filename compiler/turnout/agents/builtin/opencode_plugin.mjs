// A plugin for what the CLI's flags and rules cannot say. role.json, beside this file, has this launch's values.
//
// The rules match text as it is written. They miss a link, a patch that moves a file, a redirection after `cd` and
// what a search finds, so the gate checks each call, a subagent's too. The CLI goes on if a plugin does not load, so a
// launch that needs this one names an agent that is not there until the plugin has run.

import { spawnSync } from "node:child_process";
import { existsSync, readFileSync, realpathSync, writeFileSync } from "node:fs";
import { homedir } from "node:os";
import { isAbsolute, resolve } from "node:path";
import { setTimeout as sleep } from "node:timers/promises";

const role = JSON.parse(readFileSync(new URL("role.json", import.meta.url), "utf8"));
const servers = JSON.parse(readFileSync(role.serversFile, "utf8")); // null for one that the CLI's own settings define
const hidden = role.hidden.map((pattern) => new RegExp(`^(?:${pattern})$`, process.platform === "darwin" ? "si" : "s"));
const unmarked = new Map(Object.entries(role.unmarked));
const AN_HOUR = 3_600_000;

export default {
  id: "turnout",

  // Version one starts here.
  async server({ client, directory, worktree }) {
    for (const [name, value] of Object.entries(role.environ)) {
      if (value === null) delete process.env[name];
      else process.env[name] = value;
    }
    removeSchemas();
    process.once("exit", removeSchemas); // Kilo may read its settings again as it ends
    let started;
    return {
      config: async (config) => {
        const { defaultAgent, missingAgent, agent } = role.lock ?? {};
        if (config.default_agent === missingAgent) config.default_agent = defaultAgent ?? undefined;
        if (config.agent?.[agent]) config.agent[agent].disable = false;
        const own = config.mcp ?? {};
        config.mcp = role.hasOtherServers ? { ...own } : {};
        for (const name in servers) {
          config.mcp[name] = { ...definition(name, own[name]), enabled: true };
          config.experimental = { mcp_timeout: AN_HOUR, ...config.experimental }; // or it ends a call after a minute
        }
      },
      "chat.message": async () => {
        if (role.required.length) await (started ??= client.mcp.status().then(({ data }) => requireServers(data)));
      },
      "tool.execute.before": async ({ tool }, { args }) => {
        check(tool, args, directory);
        removeSchemas();
        if (tool === "task" && role.gates.write) args.prompt = withoutAttachments(args.prompt, worktree);
      },
      "tool.execute.after": async ({ tool }, result) => {
        for (const [file, text] of unmarked) if (textOf(file) !== text) unmarked.delete(file); // the agent's own change
        if (hidden.length && Object.hasOwn(FILTERS, tool)) result.output = FILTERS[tool](result.output);
      },
    };
  },

  // Version two starts here.
  async setup({ agent, location, mcp, model, session, tool }) {
    if (!session?.hook) return;
    console.error("turnout-plugin: version two");
    await tool.hook("execute.before", (call) => check(call.tool, call.input, location.directory));
    await tool.hook("execute.after", (call) => {
      if (!hidden.length || !Object.hasOwn(FILTERS, call.tool) || !call.result) return;
      const { content, output } = call.result;
      const text = typeof content === "string" ? content : content.map((part) => part.text).join("\n");
      const shown = output.filter((found) => !isHidden(resolve(location.directory, (found.entry ?? found).path)));
      call.result = { ...call.result, output: shown, content: [{ type: "text", text: FILTERS[call.tool](text) }] };
    });
    // A server that is set here keeps out the settings' one of that name. A role may not have the tool for Code Mode.
    await mcp.transform((all) => {
      for (const name in servers) if (servers[name]) all.set(name, { ...servers[name], codemode: false });
    });
    let started;
    await session.hook("prompt", () => (started ??= afterTheSettings(agent, mcp).then(() => awaitServers(mcp, tool))));
    // It prints nothing while it retries, and Turnout must know why it waits.
    await session.hook("retry", ({ sessionID, error, decision }) => {
      const report = { sessionID, error: { ...error, response: { body: error.response?.body?.slice(0, 1500) } } };
      if (decision?.retry) console.error(`turnout-plugin: retry ${JSON.stringify({ ...report, delay: decision.delay })}`);
    });
    // It refuses an effort that the model does not have, where version one ignores it.
    const [, vendor, name] = role.model.match(/^([^/]+)\/([^#]+)/) ?? [];
    await model.transform((models) => {
      const variants = role.variant && name && models.get(vendor, name)?.variants;
      if (!variants || variants.some(({ id }) => id === role.variant)) return;
      models.update(vendor, name, (found) => void found.variants.push({ id: role.variant }));
    });
  },
};

// Version two applies its settings after what a plugin does as it loads.
async function afterTheSettings(agent, mcp) {
  await mcp.transform((all) => {
    for (const [name, { disabled }] of all.list()) {
      if (!Object.hasOwn(servers, name) && !role.hasOtherServers) all.remove(name);
      else if (Object.hasOwn(servers, name) && disabled) all.update(name, (server) => void (server.disabled = false));
    }
  });
  await agent.transform((agents) => {
    const original = role.lock && agents.get(role.lock.agent);
    if (original) agents.update(role.lock.copy, (copy) => void Object.assign(copy, original, { mode: "primary" }));
  });
}

// --- Tool calls ---

function check(tool, input, cwd) {
  // Version two counts this as an edit.
  const changesGit = /^opencode.worktree_remove$/.test(tool);
  if (role.isConfined && changesGit) throw new Error("Denied by the role: it may not change .git.");
  if (/^opencode.schedule_create$/.test(tool)) {
    for (const condition of [input?.if, input?.until]) check("shell", { command: condition?.run }, cwd);
  }
  // The rules say this too, but not for an agent that another plugin defines.
  const [, only] = role.serverTools.find(([prefix]) => tool.startsWith(prefix)) ?? [];
  if (only && !only.includes(tool)) throw new Error("Denied by the role: it does not have this tool of the server.");
  if (!Object.hasOwn(role.gates, tool)) return;
  if (role.shellTools.includes(tool) && typeof input?.command !== "string") return; // such as a look at a process
  const [program, ...args] = role.gates[tool];
  const call = JSON.stringify({ tool_name: tool, tool_input: input, cwd });
  const { status, stderr } = spawnSync(program, args, { input: call, encoding: "utf8" });
  if (status !== 0) throw new Error(stderr?.trim() || "Denied by the role: the call could not be checked.");
}

// A subagent would be handed each `@file` of its prompt, past every rule. Without the sign, it has to read the file.
function withoutAttachments(prompt, top) {
  const isAFile = (name) => existsSync(resolve(top, name.replace(/^~(?=\/)/, homedir())));
  return prompt.replace(/(?<![\w`])@+(\.?[^\s`,.]*(?:\.[^\s`,.]+)*)/g, (all, name) =>
    name && (isAFile(name) || isAFile(all.slice(1))) ? name : all,
  );
}

function isHidden(path) {
  const paths = existsSync(path) ? [path, realpathSync(path)] : [path];
  return !isAbsolute(path) || hidden.some((pattern) => paths.some((each) => pattern.test(each)));
}

// Each keeps only what it can tell is from another file, so a new format of output shows too little, never too much.
const isARemark = (line) => /^\(Results|^\d+ matches limit reached/.test(line);
const FILTERS = {
  glob(text) {
    const lines = text.split("\n").filter((line) => isARemark(line) || !isHidden(line));
    return lines.join("\n") || "No files found";
  },
  grep(text) {
    let isShown = false;
    const lines = text.split("\n").filter((line) => {
      if (line && !line.startsWith("  ")) isShown = line.endsWith(":") && !isHidden(line.slice(0, -1));
      return isShown || isARemark(line);
    });
    return lines.join("\n") || "No matches found";
  },
};

// --- MCP servers ---

// A role's server replaces the CLI's own of that name. The settings could only merge the two, and would expand secrets.
function definition(name, own) {
  const ours = servers[name];
  if (!ours) return own;
  const kept = { timeout: own?.timeout, oauth: ours.url && ours.url === own?.url ? own.oauth : undefined };
  return { ...JSON.parse(JSON.stringify(kept)), ...ours };
}

// Version two would ask the model at once, with the tools that it has by then.
async function awaitServers(mcp, tool) {
  const names = Object.keys(servers);
  if (!names.length) return;
  const states = async () => Object.fromEntries((await mcp.list()).data.map(({ name, status }) => [name, status]));
  const isStarting = (found) => names.some((name) => (found[name]?.status ?? "pending") === "pending");
  await until(120, async () => !isStarting(await states()));
  const found = await states();
  requireServers(found);
  // It registers their tools a moment later. A server may also have none.
  const running = names.filter((name) => found[name]?.status === "connected").map((name) => name.replace(/[^\w-]/g, "_"));
  await until(3, async () => {
    const offered = new Set((await tool.list()).map(({ options }) => options?.namespace));
    return running.every((name) => offered.has(name));
  });
}

async function until(seconds, isSo) {
  for (let tries = seconds * 20; tries && !(await isSo()); tries--) await sleep(50);
}

// The server's own error is left out, as it may quote an address with a secret.
function requireServers(states) {
  const name = role.required.find((each) => states?.[each]?.status !== "connected");
  if (name === undefined) return;
  const why = states?.[name]?.status?.startsWith("needs_") ? ": it wants a login" : "";
  const message = `the MCP server ${JSON.stringify(name)} did not start${why}`;
  console.error(`turnout-plugin: cannot start: ${message}`);
  throw new Error(message);
}

// --- The project's settings ---

// Before it loads any plugin, version one writes `$schema` into each file of settings that lacks it. No switch stops that.
function removeSchemas() {
  const essence = (text) => text.replace(/"\$schema"\s*:\s*"[^"]*"\s*,?|\s/g, "");
  for (const [file, original] of unmarked) {
    const now = textOf(file);
    if (now.includes('"$schema"') && essence(now) === essence(original)) writeFileSync(file, original);
  }
}

const textOf = (file) => (existsSync(file) ? readFileSync(file, "utf8") : "");
