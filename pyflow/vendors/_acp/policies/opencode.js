// A plugin for opencode. It keeps the user's denials, and logs how each model response ended.
import { appendFileSync } from "node:fs";

const covers = (pattern, tool) =>
  new RegExp(`^${pattern.replace(/[^\w*]/g, "\\$&").replaceAll("*", ".*")}$`).test(tool);
const asRules = (value) => Object.entries(typeof value === "string" ? { "*": value } : value ?? {});

// The last rule that matches wins, and an agent's own come last. So the user's are repeated there.
function askUnlessDenied(tool, permissions) {
  const rules = new Map([["*", "ask"]]);
  for (const [tools, value] of permissions.flatMap(asRules)) {
    for (const [pattern, action] of covers(tools, tool) ? asRules(value) : []) {
      rules.delete(pattern);
      rules.set(pattern, action === "deny" ? "deny" : "ask");
    }
  }
  // Some tools take no patterns. Given any, opencode silently goes on without the config's model.
  return rules.size === 1 ? rules.get("*") : Object.fromEntries(rules);
}

export const pyflow = async () => {
  const texts = new Map();
  return {
    config(config) {
      const theirs = [config.permission, config.agent[config.default_agent ?? "build"]?.permission];
      for (const { permission } of [config.agent.pyflow, config.agent["pyflow-read"]]) {
        for (const tool in permission) {
          if (permission[tool] === "ask") permission[tool] = askUnlessDenied(tool, theirs);
        }
      }
      // A call with no access gets the project's config for its model, and nothing of its files.
      if (process.env.PYFLOW_NO_ACCESS) config.instructions = [];
    },
    event({ event }) {
      const part = event.type === "message.part.updated" ? event.properties.part : {};
      if (part.type === "step-start") texts.set(part.messageID, new Map());
      if (part.type === "text") texts.get(part.messageID)?.set(part.id, part.text);
      if (part.type === "step-finish") {
        const content = [...(texts.get(part.messageID)?.values() ?? [])].join("");
        const choices = [{ message: { content }, finish_reason: part.reason }];
        appendFileSync(process.env.PYFLOW_RESPONSES, `${JSON.stringify({ response: { choices } })}\n`);
        texts.delete(part.messageID);
      }
    },
  };
};
