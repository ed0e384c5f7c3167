// An extension that connects pi to a role's MCP servers. It is a .ts file, as only those can import pi itself.

import { readFileSync } from "node:fs";
import * as host from "@earendil-works/pi-coding-agent";

const FLAG = "turnout-servers";

export default function (pi) {
  // pi refuses a flag that no extension has registered. It tells a flag's value only after they have all loaded.
  pi.registerFlag(FLAG, { type: "string", description: "Set by Turnout" });
  const file = process.argv.findLast((each) => each.startsWith(`--${FLAG}=`)).slice(`--${FLAG}=`.length);
  const { entries, areAll, required, seconds } = JSON.parse(readFileSync(file, "utf8"));
  if (!pi.registerMcpServer) fail("This release of pi has no MCP. Upgrade it.");
  if (!areAll) {
    for (const [name, config] of Object.entries(entries)) {
      try {
        pi.registerMcpServer(name, config);
      } catch {} // the role names none of these, so a bad entry counts as a dead server
    }
    return;
  }
  // pi's own client, but with only these servers, and with more patience.
  const servers = Object.entries(entries).map(([name, config]) => ({ name, config, source: "", scope: "extension" }));
  let showStatus;
  host.createMcpExtension({ loadConfig: () => ({ servers, errors: [] }), startupWaitMs: seconds * 1000 })({
    ...pi,
    getMcpServers: () => [],
    registerCommand: (_, { handler }) => (showStatus = handler),
  });
  // By now the handler above has waited for them.
  pi.on("before_agent_start", async () => {
    const hasTools = (name) => pi.getAllTools().some((each) => each.namespace?.name === namespaceOf(name));
    for (const name of required.filter((each) => !hasTools(each))) {
      const state = await stateOf(name, showStatus);
      if (state !== "connected") fail(`The role's server "${name}" did not start in pi: ${state}`);
    }
  });
}

const namespaceOf = (server) => `mcp__${server.replaceAll("-", "_")}`;

// Only the word for it, as the error after it may quote a secret. pi's `/mcp` waits for a server that hangs.
async function stateOf(server, showStatus) {
  const shown = new Promise((notify) => {
    setTimeout(notify, 1000, "");
    showStatus("", { ui: { notify } }).catch(() => notify(""));
  });
  return new RegExp(`^${server}: (\\w[\\w -]*\\w)`, "m").exec(await shown)?.[1] ?? "no answer";
}

// pi goes on after a handler's exception.
function fail(message) {
  console.error(`Error: ${message}`);
  process.exit(1);
}
