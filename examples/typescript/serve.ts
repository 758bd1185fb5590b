// Adapts the app to the command target: one JSON request a line in, one JSON reply a line out.
import { createInterface } from "node:readline";

import { routeTicket, type Ticket } from "./app.ts";

type Request = { id: string; inputs: Ticket; model: string; prompt: string; params: object };

// Standard output carries the replies, so the app's logs go to standard error.
console.log = console.error;

async function handleRequest({ id, inputs, model }: Request): Promise<object> {
  try {
    return { id, outputs: await routeTicket(inputs, model) };
  } catch (error) {
    // Provider SDKs set `status`. With it, a 429 or a 5xx is retried and not scored as a failure.
    const { status } = Object(error) as { status?: number };
    return { id, error: { message: String(error), status_code: status } };
  }
}

// Requests are not awaited in turn, so they run concurrently and may finish in any order.
createInterface({ input: process.stdin }).on("line", async (line) => {
  const reply = await handleRequest(JSON.parse(line));
  process.stdout.write(`${JSON.stringify(reply)}\n`);
});
