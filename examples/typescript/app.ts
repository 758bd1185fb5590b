// A stand-in for a model-backed ticket router. Its "models" are keyword tables, so it needs no key.

export type Ticket = { text: string };
export type Routing = {
  answer: string;
  model: string;
  usage: { input_tokens: number; output_tokens: number };
};

const KEYWORDS: Record<string, Record<string, RegExp>> = {
  "router-large": { billing: /invoice|refund/i, shipping: /parcel|courier/i, account: /password/i },
  "router-small": { billing: /invoice|refund/i, shipping: /parcel|courier/i, account: /password/i },
  "router-tiny": { billing: /invoice/i, shipping: /parcel|courier/i, account: /password/i },
};

export async function routeTicket(ticket: Ticket, model: string): Promise<Routing> {
  const keywords = KEYWORDS[model];
  if (!keywords) {
    throw Object.assign(new Error(`Unknown model "${model}"`), { status: 404 });
  }
  const match = Object.entries(keywords).find(([, pattern]) => pattern.test(ticket.text));
  const usage = { input_tokens: Math.ceil(ticket.text.length / 4), output_tokens: 1 };
  return { answer: match?.[0] ?? "other", model, usage };
}
