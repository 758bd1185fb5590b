// Renders one explorer case. Data is inserted only as text nodes, never as markup.

const TONE_SYMBOLS = { good: "✓ ", bad: "✗ ", plain: "" };

function createElement(tag, className, ...children) {
  const node = Object.assign(document.createElement(tag), { className });
  node.append(...children.flat().filter(Boolean));
  return node;
}

function addCopyButton(command) {
  const code = command.querySelector("code");
  const button = createElement("button", "", "Copy");
  button.onclick = async () => {
    getSelection().selectAllChildren(code);
    // If the Clipboard API is unavailable, the command remains selected.
    const copied = await navigator.clipboard?.writeText(code.textContent).then(() => true, () => false);
    button.textContent = copied ? "Copied" : "Selected";
  };
  command.append(button);
  return command;
}

function getCalls(caseData, arm, flip) {
  const getText = (index) => caseData.texts[index];
  return caseData.calls
    .filter(([name]) => name === arm)
    .map(([, repeat, answer, tools, error, latency, trace, scores]) => ({
      repeat,
      answer: [getText(answer), getText(tools) !== "[]" && getText(tools)].filter(Boolean).join("\n"),
      error: getText(error),
      latency,
      trace,
      scores: scores.map(([metric, scoreText, tone, comment]) => ({ metric, scoreText, tone, comment: getText(comment) })),
    }))
    .map((call) => ({ ...call, tone: getCallTone(call, flip) }))
    .sort((left, right) => left.repeat - right.repeat);
}

function getCallTone({ error, scores }, flip) {
  if (error || scores.some(({ tone }) => tone === "bad")) return "bad";
  // If `flip` is set, only its own metric can make the tone "good".
  return scores.some(({ metric, tone }) => tone === "good" && (!flip || metric === flip.metric)) ? "good" : "plain";
}

function renderCaseRow(caseData, arm) {
  const [baseline, candidate] = [caseData.arms.baseline ?? {}, caseData.arms[arm] ?? {}];
  const summary = createElement(
    "summary",
    "",
    createElement("code", "", caseData.id),
    createElement("span", "preview", (caseData.input || caseData.slices.join(", ")).slice(0, 200)),
    candidate.flip && createElement("span", `label ${candidate.flip.tone}`, candidate.flip.label),
    CASE_FILTERS.unstable.test(caseData, arm) && createElement("span", "label plain", "unstable"),
    createElement("span", "score-change", `${baseline.score ?? "no score"} → ${candidate.score ?? "no score"}`),
  );
  const row = createElement("details", "case", summary);
  row.addEventListener("toggle", () => row.append(renderCaseDetail(caseData, arm)), { once: true });
  return row;
}

function renderCaseDetail(caseData, arm) {
  const { flip, preference } = caseData.arms[arm] ?? {};
  const renderField = (name, text) =>
    text && createElement("div", "", createElement("p", "aside", name), createElement("p", "text", text));
  return createElement(
    "div",
    "detail",
    renderField("Input", caseData.input),
    renderField("Expected", caseData.expected),
    renderField("Slices", caseData.slices.join(", ")),
    renderSideBySide(caseData, arm, flip),
    renderField("First difference", flip?.difference),
    renderField("Pairwise judge", preference),
    flip?.accept && addCopyButton(createElement("div", "command", createElement("code", "", flip.accept))),
  );
}

function renderSideBySide(caseData, arm, flip) {
  const initialRepeats = caseData.arms[arm]?.opens ?? [];
  const sides = ["baseline", arm].map((name, index) => {
    const calls = getCalls(caseData, name, flip);
    const selectedCall =
      calls.find((call) => call.repeat === initialRepeats[index]) ??
      calls.find((call) => call.tone === ["good", "bad"][index]) ??
      calls[0];
    return { name, calls, selectedCall, trace: flip?.traces[index], body: createElement("div", "") };
  });
  const renderSides = () => {
    const diffNodes = diffWords(...sides.map((side) => side.selectedCall?.answer ?? ""));
    sides.forEach((side, index) => side.body.replaceChildren(...renderCallDetail(side, diffNodes[index])));
  };
  renderSides();
  const panes = sides.map((side) =>
    createElement("div", "side", createElement("p", "legend", side.name), renderRepeatButtons(side, renderSides), side.body),
  );
  return createElement("div", "sides", panes);
}

function renderRepeatButtons(side, renderSides) {
  const buttons = side.calls.map((call) => {
    const button = createElement("button", call.tone, `${TONE_SYMBOLS[call.tone]}${call.repeat + 1}`);
    button.ariaLabel = `${TONE_SYMBOLS[call.tone]}Repeat ${call.repeat + 1}`;
    button.ariaPressed = call === side.selectedCall;
    button.onclick = () => {
      side.selectedCall = call;
      for (const sibling of buttons) sibling.ariaPressed = sibling === button;
      renderSides();
    };
    return button;
  });
  return buttons.length > 1 && createElement("div", "repeats aside", "Repeat", buttons);
}

function renderCallDetail({ selectedCall: call, trace }, answer) {
  if (!call) return [createElement("p", "aside", "This arm has no result.")];
  const href = call.trace ?? trace;
  const link = href && Object.assign(createElement("a", "", "trace"), { href, rel: "noreferrer" });
  const scores = call.scores.map(({ metric, scoreText, tone, comment }) =>
    createElement("li", "", createElement("span", `label ${tone}`, `${TONE_SYMBOLS[tone]}${metric}: ${scoreText}`), " ", comment !== call.error && comment),
  );
  const error = call.error && createElement("li", "", createElement("span", "label bad", "✗ error"), " ", call.error);
  return [
    createElement("p", "text", answer),
    createElement("ul", "scores aside", error, scores, createElement("li", "", call.latency, " ", link)),
  ];
}
