// The list: its order, filters, pages and keys. Only one page of cards is ever in the document.

const PAGE_SIZE = 50;

// The riskiest answer is first, and those without a risk are last. Ties keep the input's order.
const ranked = answers.toSorted((a, b) => (a.risk === null) - (b.risk === null) || b.risk - a.risk);
// A mark does not filter the list again, so no answer moves while the reader goes through it.
let found = ranked;
let page = 0;
let cards = [];
let current = null;

const SHOWN = {
  all: () => true,
  unmarked: (answer) => !labelOf(answer),
  right: (answer) => labelOf(answer)?.correct === true,
  wrong: (answer) => labelOf(answer)?.correct === false,
  own: (answer) => answer.mark !== null,
};

const searchable = (text) => text.normalize("NFC").toLowerCase();

function allText(answer) {
  const { id, question, response, reasoning, references, passages, error, warnings } = answer;
  const turns = answer.conversation.map((turn) => [turn.text, turn.reasoning, turn.tool_calls]);
  const texts = [id, question, response, reasoning, references, passages, error, warnings, turns];
  return searchable([texts, answer.columns].flat(3).join("\n"));
}

function filter() {
  const words = searchable(byId("search").value).split(/\s+/).filter(Boolean);
  const [least, isShown] = [byId("least").valueAsNumber, SHOWN[byId("show").value]];
  found = ranked.filter(
    (answer) =>
      (Number.isNaN(least) || (answer.risk !== null && answer.risk >= least)) &&
      isShown(answer) &&
      words.every((word) => (answer.text ??= allText(answer)).includes(word)),
  );
  turnTo(0);
}

const pageCount = () => Math.max(1, Math.ceil(found.length / PAGE_SIZE));

function turnTo(wanted) {
  page = Math.min(Math.max(wanted, 0), pageCount() - 1);
  const first = page * PAGE_SIZE;
  const card = (answer) => new Card(answer, byId("level").value, sumUp);
  cards = found.slice(first, first + PAGE_SIZE).map(card);
  const elements = cards.map((card) => card.element);
  byId("list").replaceChildren(...(cards.length > 0 ? elements : [make("p.missing", "No answer matches.")]));
  setCurrent(cards[0]);
  const range = [first + 1, first + cards.length].map((it) => it.toLocaleString("en")).join("–");
  byId("count").textContent = `${cards.length > 0 ? `${range} of ` : ""}${counted(found.length, "answer")}`;
  Object.assign(byId("page"), { value: page + 1, max: pageCount() });
  byId("pages").textContent = pageCount();
  byId("previous").disabled = page === 0;
  byId("next").disabled = page === pageCount() - 1;
  scrollTo(0, 0);
}

function setCurrent(card) {
  current?.element.classList.remove("current");
  current = card;
  current?.element.classList.add("current");
}

// Goes to the next or the previous answer, which may be on another page.
function step(by) {
  const place = page * PAGE_SIZE + cards.indexOf(current) + by;
  if (place < 0 || place >= found.length) return;
  if (Math.floor(place / PAGE_SIZE) !== page) turnTo(page + by);
  setCurrent(cards[place % PAGE_SIZE]);
  current.element.focus({ preventScroll: true });
  current.element.scrollIntoView({ block: "nearest" });
}

const toSave = () => (byId("scope").value === "all" ? answers : answers.filter(labelOf));

function sumUp() {
  const count = (name) => answers.filter(SHOWN[name]).length;
  const tally = ["right", "wrong", "unmarked"].map((it) => `${count(it).toLocaleString("en")} ${it}`);
  byId("summary").textContent = `${counted(answers.length, "answer")}: ${tally.join(", ")}`;
  const own = count("own") > 0 ? `${counted(count("own"), "mark")}, ` : "";
  byId("unsaved").textContent = isPending() ? `${own}not saved` : own && `${own}saved`;
  byId("unsaved").classList.toggle("pending", isPending());
  byId("save").disabled = toSave().length === 0;
}

const isPending = () => hasUnsaved && answers.some(SHOWN.own);

function markAndGoOn(correct) {
  current?.markWhole(correct);
  step(1);
}

const KEYS = new Map([
  ["j", () => step(1)],
  ["k", () => step(-1)],
  ["r", () => markAndGoOn(true)],
  ["w", () => markAndGoOn(false)],
  ["s", () => current?.markSelection()],
  ["u", () => current?.mark(null)],
  ["n", () => byId("next").click()],
  ["p", () => byId("previous").click()],
  ["/", () => byId("search").select()],
]);

function press(event) {
  if (event.ctrlKey || event.metaKey || event.altKey) return;
  if (event.target.matches("input")) {
    if (event.key === "Enter" || event.key === "Escape") event.target.blur();
    return;
  }
  const key = event.key.toLowerCase();
  if (!KEYS.has(key)) return;
  event.preventDefault();
  // A key that is held down would mark answers that nobody has read.
  if (!(event.repeat && "rw".includes(key))) KEYS.get(key)();
}

const cardAt = (node) => cards.find((card) => card.element.contains(node));

function followSelection() {
  const selection = getSelection();
  const card = selection.isCollapsed ? null : cardAt(selection.anchorNode);
  if (card) setCurrent(card);
  for (const each of cards) each.choose.hidden = each !== card || !card.selectedSpan();
}

function changeLevel() {
  for (const card of cards) Object.assign(card, { level: byId("level").value }).update();
}

for (const id of ["search", "least"]) byId(id).addEventListener("input", filter);
byId("show").addEventListener("change", filter);
byId("level").addEventListener("change", changeLevel);
byId("scope").addEventListener("change", sumUp);
byId("page").addEventListener("change", () => turnTo(Math.trunc(byId("page").valueAsNumber || 1) - 1));
byId("previous").addEventListener("click", () => turnTo(page - 1));
byId("next").addEventListener("click", () => turnTo(page + 1));
byId("save").addEventListener("click", () => {
  save(toSave());
  sumUp();
});
for (const type of ["pointerdown", "focusin"]) {
  byId("list").addEventListener(type, ({ target }) => setCurrent(cardAt(target) ?? current));
}
for (const type of ["pointermove", "pointerdown", "scroll"]) document.addEventListener(type, showTip);
document.addEventListener("keydown", press);
document.addEventListener("selectionchange", followSelection);
addEventListener("beforeunload", (event) => {
  if (isPending()) event.preventDefault();
});
addEventListener("storage", ({ key, newValue }) => {
  const answer = restore(key, newValue);
  cards.find((card) => card.answer === answer)?.update();
  sumUp();
});

restoreAll();
sumUp();
filter();
