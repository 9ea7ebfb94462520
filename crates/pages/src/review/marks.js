// The answers, the reader's marks on them, and the file that those are saved in.

const bulkBlocks = document.querySelectorAll("script[data-bulk]");
const answers = Array.from(document.querySelectorAll("script[data-answer]"), (block, index) =>
  Object.assign(JSON.parse(block.textContent), { index, mark: null }),
);
const bulkOf = (answer) => JSON.parse(bulkBlocks[answer.index].textContent);

// A mark is { correct, spans }. It takes the place of the label that the record came with.
const labelOf = (answer) => answer.mark ?? answer.label;

// Each mark has a key of its own, so that two tabs do not overwrite each other's work.
const STORE = `gramlens-review:${document.body.dataset.digest}:`;
let hasUnsaved = false;

// A browser may forbid storage or run out of it. The page then works on, and says so.
function withStorage(use) {
  try {
    use(localStorage);
  } catch {
    byId("no-storage").hidden = false;
  }
}

function store(name, value) {
  withStorage((storage) =>
    value ? storage.setItem(STORE + name, JSON.stringify(value)) : storage.removeItem(STORE + name),
  );
}

function parseMark(json) {
  try {
    const { correct, spans } = JSON.parse(json);
    const isSpan = (span) => span.length === 2 && span.every(Number.isInteger);
    return typeof correct === "boolean" && spans.every(isSpan) ? { correct, spans } : null;
  } catch {
    return null;
  }
}

// Takes over a stored value, and gives the answer that it is about, if any.
function restore(key, json) {
  if (!key?.startsWith(STORE)) return null;
  const name = key.slice(STORE.length);
  if (name === "unsaved") hasUnsaved = json !== null;
  const answer = answers[Number(name)];
  if (answer) answer.mark = parseMark(json);
  return answer;
}

function restoreAll() {
  withStorage((storage) => Object.keys(storage).forEach((key) => restore(key, storage.getItem(key))));
}

function setUnsaved(value) {
  hasUnsaved = value;
  store("unsaved", value);
}

function setMark(answer, mark) {
  answer.mark = mark;
  store(answer.index, mark);
  setUnsaved(true);
}

// Gives the mark for a whole answer. Words that a judge chose do not become the reader's by it.
function wholeMark(answer, correct) {
  const own = answer.mark ?? (answer.label?.is_judged ? null : answer.label);
  return { correct, spans: correct ? [] : (own?.spans ?? []) };
}

// Gives the mark of a wrong answer with these spans, in order and without overlaps.
function spanMark(spans) {
  const merged = [];
  for (const [start, end] of spans.toSorted((a, b) => a[0] - b[0])) {
    const last = merged.at(-1);
    if (last && start <= last[1]) last[1] = Math.max(last[1], end);
    else merged.push([start, end]);
  }
  return { correct: false, spans: merged };
}

// Writes a record's line. Its own values are joined as text, and so stay as they were written.
function savedLine(answer) {
  const { unlabelled, label } = bulkOf(answer);
  const members = (json) => json.trim().slice(1, -1);
  const marked = ({ correct, spans }) => {
    const wrong_spans = correct || spans.length > 0 ? spans : undefined;
    return JSON.stringify({ correct, labelled_by: "review", wrong_spans });
  };
  const parts = [unlabelled, answer.mark ? marked(answer.mark) : label].map(members);
  return `{${parts.filter(Boolean).join(",")}}\n`;
}

function save(saved) {
  const stem = document.body.dataset.name.replace(/(\.marked)?\.\w+(\.gz)?$/i, "") || "answers";
  const href = URL.createObjectURL(new Blob(saved.map(savedLine), { type: "application/jsonl" }));
  Object.assign(make("a"), { href, download: `${stem}.marked.jsonl` }).click();
  setTimeout(() => URL.revokeObjectURL(href), 600_000);
  setUnsaved(false);
}

