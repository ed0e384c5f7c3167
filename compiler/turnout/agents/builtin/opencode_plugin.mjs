// A plugin for what the CLI's flags and rules cannot say. role.json, beside this file, has this launch's values.
//
// The rules match text as it is written. They miss a link, a patch that moves a file, and a redirection after `cd`,
// so under `edit` the gate checks where each write would really go. In case the CLI does not load this plugin, the
// rules for commands are stricter than the role, and the plugin eases them.

import { spawnSync } from "node:child_process";
import { readFileSync } from "node:fs";

const role = JSON.parse(readFileSync(new URL("role.json", import.meta.url), "utf8"));

export default {
  id: "turnout",

  // Version one starts here.
  async server({ directory }) {
    if (role.unset) delete process.env[role.unset];
    return {
      "tool.execute.before": async ({ tool }, { args }) => check(tool, args, directory),
      config: async ({ agent }) => {
        for (const pattern of role.lifted ?? []) delete agent?.[role.agent]?.permission?.bash?.[pattern];
      },
    };
  },

  // Version two starts here.
  async setup({ location, model, permission, session, tool }) {
    if (!session?.hook) return;
    console.error("turnout-plugin: version two");
    await tool.hook("execute.before", (call) => check(call.tool, call.input, location.directory));
    await permission.hook("evaluate", (request) => {
      const isListed = request.agent === role.agent && request.action === "shell" && request.effect === "ask";
      if (role.gate && isListed) request.effect = "allow";
    });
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

function check(tool, input, cwd) {
  // Version two counts this as an edit.
  if (role.gate && tool.endsWith("worktree_remove")) throw new Error("Denied by the role: it may not change .git.");
  if (!role.gatedTools?.includes(tool)) return;
  const { command, workdir, filePath, path, patchText } = input ?? {};
  const isPatch = tool.endsWith("patch");
  const given = isPatch ? (patchText ?? input) : { command, directory: workdir, file_path: filePath, path };
  const call = JSON.stringify({ tool_name: tool, tool_input: given, cwd });
  const { status, stderr } = spawnSync(role.gate[0], role.gate.slice(1), { input: call, encoding: "utf8" });
  if (status !== 0) throw new Error(stderr?.trim() || "Denied by the role: the call could not be checked.");
}
