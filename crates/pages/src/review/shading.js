// Draws a response with its risks, and reads a selection of it back as offsets.
//
// Offsets count code points, and JavaScript's strings count UTF-16 units. So a response is always
// taken apart into units of the offsets first, and never indexed as a string.

const unitsOf = (answer) =>
  answer.response === null ? answer.tokens.map((id) => `${id} `) : Array.from(answer.response);
const unitCount = (text) => Array.from(text).length;
const GRAPHEMES = new Intl.Segmenter();

// Gives the offsets at which a letter with its accents, or a joined emoji, begins and ends. An
// element's edge inside one would tear it apart.
function* clusters(answer, units) {
  let start = answer.answer_start;
  const lengths =
    answer.response === null
      ? units.map(() => 1)
      : Array.from(GRAPHEMES.segment(units.slice(start).join("")), (it) => unitCount(it.segment));
  for (const length of lengths) yield [start, (start += length)];
}

// Gives a function that finds the riskiest of `shades` within a range of offsets.
function riskiest(shades, length) {
  const at = new Array(length).fill(null);
  for (const shade of shades) at.fill(shade, shade[0], shade[1]);
  const riskier = (a, b) => (a && (!b || a[2] >= b[2]) ? a : b);
  return (start, end) => at.slice(start, end).reduce(riskier, null);
}

// Cuts the answer into runs, in each of which the token, the sentence and the mark stay the same.
function runsOf(answer, units, { token_risks, sentence_risks }, spans) {
  const [tokenIn, sentenceIn, spanIn] = [token_risks, sentence_risks, spans].map((shades) =>
    riskiest(shades, units.length),
  );
  const runs = [];
  for (const [start, end] of clusters(answer, units)) {
    const text = units.slice(start, end).join("");
    const [token, sentence] = [tokenIn(start, end), sentenceIn(start, end)];
    const isChosen = spanIn(start, end) !== null;
    const last = runs.at(-1);
    if (last && last.token === token && last.sentence === sentence && last.isChosen === isChosen) {
      last.text += text;
    } else {
      runs.push({ text, token, sentence, isChosen });
    }
  }
  return runs;
}

function drawRun({ text, token, sentence, isChosen }, level) {
  const shade = { token_risks: token, sentence_risks: sentence }[level];
  const piece = (part) => make(isChosen ? "span.chosen" : "span", visible(part));
  if (!shade) return piece(text);
  // The space with which a token begins is no part of its word.
  const word = level === "token_risks" ? text.trimStart() || text : text;
  const element = piece(word);
  element.classList.add("shade");
  element.style.setProperty("--by", shade[2]);
  const tips = [token && `word ${token[2].toFixed(2)}`, sentence && `sentence ${sentence[2].toFixed(2)}`];
  element.dataset.tip = `Risk: ${tips.filter(Boolean).join(", ")}`;
  return [word !== text && piece(text.slice(0, -word.length)), element];
}

function drawResponse(answer, level) {
  const [units, bulk, spans] = [unitsOf(answer), bulkOf(answer), labelOf(answer)?.spans ?? []];
  const text = units.slice(answer.answer_start).join("");
  if (!text.trim()) return null;
  if (!bulk[level]?.length && spans.length === 0) return textBlock("div.response", text);
  const runs = runsOf(answer, units, bulk, spans).map((run) => drawRun(run, level));
  return Object.assign(make("div.response.text", runs), { dir: "auto" });
}

// Gives the offsets of what is selected in a drawn response, without the space around it.
function selectedSpan(answer, element) {
  const selection = getSelection();
  if (!element || answer.response === null || selection.isCollapsed) return null;
  const selected = selection.getRangeAt(0);
  const offset = (node, at) => {
    const before = document.createRange();
    before.selectNodeContents(element);
    const side = before.comparePoint(node, at);
    if (side === 0) before.setEnd(node, at);
    return answer.answer_start + (side < 0 ? 0 : unitCount(before.toString()));
  };
  let start = offset(selected.startContainer, selected.startOffset);
  let end = offset(selected.endContainer, selected.endOffset);
  const units = unitsOf(answer);
  while (start < end && !units[start].trim()) start += 1;
  while (start < end && !units[end - 1].trim()) end -= 1;
  return start < end ? [start, end] : null;
}

// Shows the risks of the shaded words that are pointed at or tapped.
function showTip({ target, clientX, clientY }) {
  const [tip, text] = [byId("tip"), target.closest?.("[data-tip]")?.dataset.tip];
  tip.hidden = !text;
  if (!text) return;
  tip.textContent = text;
  const room = document.documentElement.clientWidth - tip.offsetWidth - 4;
  tip.style.left = `${Math.max(4, Math.min(clientX - tip.offsetWidth / 2, room))}px`;
  tip.style.top = `${clientY - tip.offsetHeight - 14}px`;
}

