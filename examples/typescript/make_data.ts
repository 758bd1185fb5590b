// Writes cases.jsonl: synthetic support tickets, each with the team that should get it.
import { writeFileSync } from "node:fs";

const TEMPLATES = [
  ["billing", "Please send the invoice for order"],
  ["billing", "I want a refund for order"],
  ["shipping", "Where is the parcel for order"],
  ["shipping", "The courier never came with order"],
  ["account", "I lost my password and cannot see order"],
];

const lines = Array.from({ length: 250 }, (_, index) => {
  const [team, text] = TEMPLATES[index % TEMPLATES.length];
  const inputs = { text: `${text} ${1000 + index}` };
  return JSON.stringify({ id: `t${index}`, inputs, outputs: { answer: team }, tags: [team] });
});
writeFileSync(new URL("cases.jsonl", import.meta.url), `${lines.join("\n")}\n`);
