// A plugin for what the CLI's flags and rules cannot say. role.json, beside this file, has this launch's values.
//
// The rules match paths as they are written. They miss a link, a patch that moves a file, and a redirection after
// `cd` or `&&`, so under `edit` the plugin checks where each write would really go.

import { lstatSync, readFileSync, realpathSync } from "node:fs";
import { homedir } from "node:os";
import { basename, dirname, join, relative, resolve } from "node:path";

const role = JSON.parse(readFileSync(new URL("role.json", import.meta.url), "utf8"));

const QUOTED = String.raw`'[^']*'|"(?:[^"\\]|\\[^])*"|\\[^]`;
const WORD = String.raw`(?:${QUOTED}|[^\s;&|<>()'"\\])+`;
const SHELL_TOKEN = new RegExp(
  [
    String.raw`>&[ \t]*[\d-](?![^\s;&|)])`,
    String.raw`>[>|&]?[ \t]*(?<output>${WORD})`,
    String.raw`(?:cd|pushd)(?![^\s;&|)])(?:[ \t]+-[-LP])*[ \t]*(?<folder>${WORD}|)`,
    WORD,
  ].join("|"),
  "g",
);
const PATCHED_FILE = /^\s*\*\*\* (?:(?:Add|Update|Delete) File|Move to):(.*)$/gm;

export default {
  id: "turnout",

  // Version one starts here.
  async server({ directory }) {
    if (role.unset) delete process.env[role.unset];
    return { "tool.execute.before": async ({ tool }, { args }) => check(tool, args, directory) };
  },

  // Version two starts here.
  async setup({ location, model, session, tool }) {
    if (!session?.hook) return;
    await tool.hook("execute.before", (call) => check(call.tool, call.input, location.directory));
    // It prints nothing while it retries, and Turnout must know why it waits.
    await session.hook("retry", ({ sessionID, error, decision }) => {
      const report = { sessionID, error: { ...error, response: { body: error.response?.body?.slice(0, 1500) } } };
      if (decision?.retry) console.error(`turnout-retry ${JSON.stringify({ ...report, delay: decision.delay })}`);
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

function check(tool, input, directory) {
  if (role.folder && !written(tool, input ?? {}, directory).every(mayBeWritten)) {
    throw new Error(`Denied by the role: only files in ${role.folder} may be changed, and not git's own.`);
  }
}

// The absolute paths that a call would write to. One that cannot be told beforehand is null.
function written(tool, input, directory) {
  const inFolder = (path) => resolve(directory, String(path).replace(/^~(?=\/|$)/, homedir));
  if (["write", "edit"].includes(tool)) return [input.filePath, input.path].filter(Boolean).map(inFolder);
  if (["apply_patch", "patch"].includes(tool)) {
    return [...String(input.patchText ?? input).matchAll(PATCHED_FILE)].map(([, path]) => inFolder(path.trim()));
  }
  return ["bash", "shell"].includes(tool) ? redirected(String(input.command), inFolder(input.workdir ?? ".")) : [];
}

function redirected(line, start) {
  const paths = [];
  let folders = new Set([start]); // a `cd` may fail or be in a subshell, so each earlier folder counts too
  const from = (word) => [...folders].map((folder) => (folder && isPlain(word) ? resolve(folder, bare(word)) : null));
  for (const { output, folder } of [...line.matchAll(SHELL_TOKEN)].map((token) => token.groups)) {
    if (output && output !== "/dev/null") paths.push(...from(output));
    if (folder !== undefined) folders = new Set(folders.size < 64 ? [...folders, ...from(folder)] : [null]);
  }
  return paths;
}

function isPlain(word) {
  const unquoted = word.replace(new RegExp(QUOTED, "g"), "x");
  return !/^-?$|^~|[*?[{]/.test(unquoted) && !/[$`]/.test(word);
}

function bare(word) {
  return word.replace(new RegExp(QUOTED, "g"), (part) => (part[0] === "\\" ? part[1] : part.slice(1, -1)));
}

function mayBeWritten(path) {
  try {
    const [folder, real] = [withoutLinks(role.folder), withoutLinks(path)];
    const isGits = role.gitFolders.map(withoutLinks).some((each) => holds(folder, each) && holds(each, real));
    return holds(folder, real) && !isGits && !relative(folder, real).toLowerCase().split("/").includes(".git");
  } catch {
    return false; // such as a link to nothing, which a write would follow
  }
}

function holds(folder, path) {
  return relative(folder, path).split("/")[0] !== "..";
}

function withoutLinks(path) {
  const exists = lstatSync(path, { throwIfNoEntry: false });
  return exists ? realpathSync.native(path) : join(withoutLinks(dirname(path)), basename(path));
}
