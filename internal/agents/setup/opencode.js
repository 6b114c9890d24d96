// Written by `fencepost init`, which replaces any change. `fencepost init --remove` deletes it.
// It passes opencode's events to `fencepost hook`, and does nothing where that is not installed.
import { execFile, execFileSync } from "node:child_process";
import { existsSync, realpathSync } from "node:fs";
import { dirname, join, resolve } from "node:path";

const flags = FLAGS;
const timeout = TIMEOUT_MS;
// Where npm may have put Fencepost, from the top of a working tree.
const modules = NODE_MODULES;

// installedAbove returns the binary that npm has installed in dir, or in a directory above it.
function installedAbove(dir) {
  const binary = `fencepost-${process.platform}-${process.arch}/bin/fencepost${process.platform === "win32" ? ".exe" : ""}`;
  for (const name of modules) {
    const home = join(dir, name, "NPM_PACKAGE");
    if (!existsSync(home)) continue;
    const found = [join(realpathSync(home), "..", binary), join(dir, name, ".bin/fencepost")].find((path) => existsSync(path));
    if (found) return found;
  }
  return dir === dirname(dir) ? undefined : installedAbove(dirname(dir));
}

// findProgram looks in this working tree, and then in the main one, before it leaves the search to the PATH.
function findProgram(cwd) {
  if (modules.length === 0) return "fencepost";
  const gitDir = () => execFileSync("git", ["rev-parse", "--git-common-dir"], { cwd, encoding: "utf8", stdio: "pipe", windowsHide: true });
  try {
    return installedAbove(cwd) ?? installedAbove(resolve(cwd, gitDir().trimEnd())) ?? "fencepost";
  } catch {
    return "fencepost";
  }
}

// runHook resolves to the hook's answer, which is empty if the hook fails.
function runHook(event, payload) {
  return new Promise((resolve) => {
    const args = ["hook", "opencode", event, ...flags];
    const child = execFile(findProgram(payload.cwd), args, { timeout, windowsHide: true }, (error, stdout) => {
      resolve(error ? "" : stdout);
    });
    child.stdin?.on("error", () => {}); // a hook that has gone reads nothing
    child.stdin?.end(JSON.stringify(payload));
  })
    .then((stdout) => JSON.parse(stdout) ?? {})
    .catch(() => ({}));
}

export const Fencepost = async ({ client, directory }) => {
  // A subagent has a session of its own, and shares the claims of the session at the root.
  const parents = new Map();
  const rootOf = (id) => (parents.has(id) ? rootOf(parents.get(id)) : id);

  async function tell(event, sessionID, call) {
    const parentID = parents.has(sessionID) ? rootOf(sessionID) : undefined;
    const answer = await runHook(event, { sessionID, parentID, cwd: directory, ...call });
    if (answer.warning) {
      // `opencode run` shows no toasts, and stderr would garble the terminal interface.
      if (process.argv.includes("run")) console.error(answer.warning);
      else client.tui.showToast({ body: { message: answer.warning, variant: "warning" } }).catch(() => {});
    }
    return answer;
  }

  return {
    event: async ({ event: { type, properties } }) => {
      const info = properties?.info;
      if ((type === "session.created" || type === "session.updated") && info.parentID) {
        parents.set(info.id, info.parentID);
      }
      if (type === "session.created" || type === "session.idle" || type === "session.deleted") {
        await tell(type, properties.sessionID ?? info.id);
      }
    },
    "chat.message": async ({ sessionID }, { message, parts }) => {
      const { note } = await tell("chat.message", sessionID);
      // The model reads a synthetic part, and the user does not see it. Parts are sorted by id.
      const id = `${parts.at(-1)?.id ?? `prt_${message.id}`}-fencepost`;
      if (note) parts.push({ id, sessionID, messageID: message.id, type: "text", text: note, synthetic: true });
    },
    "tool.execute.before": async ({ sessionID, tool, callID }, { args }) => {
      const { deny } = await tell("tool.execute.before", sessionID, { tool, callID, args });
      if (deny) throw new Error(deny);
    },
    "tool.execute.after": async ({ sessionID, tool, callID, args }, result) => {
      const { note } = await tell("tool.execute.after", sessionID, { tool, callID, args });
      if (!note) return;
      // An MCP tool's result has a list of parts in place of one text.
      if (Array.isArray(result?.content)) result.content.push({ type: "text", text: note });
      else if (result) result.output = `${result.output ?? ""}\n\n${note}`;
    },
    "shell.env": async ({ sessionID }, { env }) => {
      if (sessionID) env.OPENCODE_SESSION_ID = rootOf(sessionID);
    },
  };
};
