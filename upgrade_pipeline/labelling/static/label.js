// The labelling page. User text enters the document through `textContent` only.

const MAX_WHOLE_SCORES = 11;
const GRADED_STEPS = 5;
const getElement = (id) => document.getElementById(id);

let state = null;
let isWaiting = false;
// The server sends only the answers that still need a label. These keep their positions.
let shownAnswers = [];

function createElement(tag, text, attributes = {}) {
  const element = document.createElement(tag);
  element.textContent = text;
  for (const [name, value] of Object.entries(attributes)) element.setAttribute(name, value);
  return element;
}

function listChoices({ kind, range: [low, high], lower_is_better: isInverted }) {
  if (kind === "pairwise") {
    return [
      { key: "1", text: "Answer 1 is better", label: 1 },
      { key: "t", text: "Tie", label: 0.5 },
      { key: "2", text: "Answer 2 is better", label: 0 },
    ];
  }
  if (kind === "pass_fail") {
    return isInverted
      ? [{ key: "y", text: "Yes", label: 1 }, { key: "n", text: "No", label: 0 }]
      : [{ key: "p", text: "Pass", label: 1 }, { key: "f", text: "Fail", label: 0 }];
  }
  const isWhole = [low, high].every(Number.isInteger) && low >= 0 && high - low > 1;
  if (isWhole && high < MAX_WHOLE_SCORES) {
    return Array.from({ length: high - low + 1 }, (_, index) => {
      const label = low + index;
      return { key: label === 10 ? "x" : String(label), text: String(label), label };
    });
  }
  return Array.from({ length: GRADED_STEPS }, (_, index) => {
    const label = low + ((high - low) * index) / (GRADED_STEPS - 1);
    return { key: String(index + 1), text: String(Number(label.toPrecision(6))), label };
  });
}

function formatInstruction({ kind, metric, lower_is_better: isInverted }) {
  if (kind === "pairwise") return "Which answer is better?";
  if (kind === "graded") {
    return `Score the marked answer for ${metric} (${isInverted ? "lower" : "higher"} is better)`;
  }
  return isInverted ? `Does the marked answer show ${metric}?` : `Does the marked answer pass? (${metric})`;
}

function renderProgress({ labelled_count: count, pending_count: pending, required_count: required }) {
  let outlook = `About ${required} more would settle the verdict.`;
  if (required === 0) outlook = "The verdict is settled, so you can stop.";
  else if (!pending) outlook = "";
  else if (!count) outlook = `${pending} have answers that differ.`;
  else if (required === null) outlook = `So far it is close: even the other ${pending} may not settle the verdict.`;
  getElement("progress").textContent = `${count} ${count === 1 ? "example" : "examples"} labelled. ${outlook}`;
  Object.assign(getElement("bar"), { max: Math.max(count + (required ?? pending), 1), value: count });
}

function renderAnswers({ task, kind }) {
  const pendingIds = task.answers.map((answer) => answer.label_id);
  const isSameCase = pendingIds.every((id) => shownAnswers.some((answer) => answer.label_id === id));
  if (!isSameCase) shownAnswers = task.answers;
  const sections = shownAnswers.map(({ label_id: id, text }, index) => {
    const isCurrent = kind !== "pairwise" && id === pendingIds[0];
    const status = isCurrent ? ": label this one" : pendingIds.includes(id) ? "" : ": labelled";
    const section = createElement("section", "", { "aria-current": isCurrent });
    section.append(createElement("h2", `Answer ${index + 1}${status}`), createElement("p", text, { class: "text" }));
    return section;
  });
  getElement("answers").replaceChildren(...sections);
  if (isSameCase) document.querySelector("[aria-current=true]")?.scrollIntoView({ block: "nearest" });
  else scrollTo(0, 0);
}

function renderChoices() {
  const buttons = listChoices(state).map(({ key, text, label }) => {
    const button = createElement("button", text, { type: "button", "aria-keyshortcuts": key });
    if (key !== text) button.prepend(createElement("kbd", key.toUpperCase(), { "aria-hidden": true }));
    button.addEventListener("click", () => submitLabel(label));
    return button;
  });
  getElement("choices").replaceChildren(...buttons);
}

function renderState() {
  const { task } = state;
  getElement("instruction").textContent = formatInstruction(state);
  renderProgress(state.progress);
  // Rendered once, so that a focused button keeps the focus.
  if (!getElement("choices").hasChildNodes()) renderChoices();
  for (const id of ["task", "choices", "skip"]) getElement(id).hidden = !task;
  getElement("done").hidden = Boolean(task);
  getElement("undo").disabled = !state.can_undo;
  if (!task) return;
  getElement("example-id").textContent = task.example_id;
  getElement("question").textContent = task.question;
  getElement("reference").textContent = task.reference;
  getElement("reference-section").hidden = !task.reference;
  renderAnswers(state);
}

// Input during a request is dropped: it would label an answer that is not on the screen yet.
async function sendRequest(path, body) {
  if (isWaiting) return;
  document.body.ariaBusy = isWaiting = true;
  let message = "";
  try {
    const response = await fetch(`api/${path}`, body && { method: "POST", body: JSON.stringify(body) });
    const reply = await response.json();
    if (reply.error) {
      message = `Not saved. ${reply.error}`;
    } else {
      if (response.status === 409) message = "Not saved: another tab had moved on. This is the current answer.";
      state = reply;
      renderState();
    }
  } catch {
    message = "Not saved: the server does not respond. Start `label serve` again, and reload.";
  }
  Object.assign(getElement("error"), { textContent: message, hidden: !message });
  document.body.ariaBusy = isWaiting = false;
}

function submitLabel(label) {
  if (state?.task) sendRequest("label", { label_id: state.task.answers[0].label_id, label });
}

getElement("skip").addEventListener("click", () => submitLabel(null));
getElement("undo").addEventListener("click", () => sendRequest("undo", {}));
document.addEventListener("keydown", (event) => {
  if (event.ctrlKey || event.metaKey || event.altKey || event.repeat) return;
  const buttons = [...document.querySelectorAll("button")];
  buttons.find((button) => button.ariaKeyShortcuts === event.key.toLowerCase())?.click();
});
sendRequest("state");
