// One answer as the list shows it.

// Makes a part that is closed at first. Its content is drawn when it is opened.
function folded(name, title, draw) {
  const details = make(`details.${name}`, make("summary", title));
  details.addEventListener("toggle", () => details.append(draw()), { once: true });
  return details;
}

const term = ([name, text]) => [textBlock("dt", name), textBlock("dd", text)];

function termsOfTurn({ role, text, reasoning, tool_calls }) {
  const terms = [[`${role}, reasoning`, reasoning], [role, text], [`${role}, tool calls`, tool_calls]];
  const filled = terms.filter(([, text]) => text);
  return filled.length > 0 ? filled : [[role, ""]];
}

function foldedParts({ reasoning, passages, conversation }) {
  const numbered = () => passages.map((text, at) => term([`${at + 1}`, text]));
  const turns = () => conversation.flatMap(termsOfTurn).map(term);
  return [
    reasoning && folded("reasoning", "Reasoning", () => textBlock("div", reasoning)),
    passages.length > 0 &&
      folded("passages", counted(passages.length, "passage"), () => make("dl", numbered())),
    conversation.length > 0 &&
      folded("conversation", `Conversation, ${counted(conversation.length, "message")}`, () =>
        make("dl", turns()),
      ),
  ];
}

function riskBadge(risk) {
  const badge = make("span.risk", risk === null ? "no risk" : `risk ${risk.toFixed(2)}`);
  badge.style.setProperty("--by", Math.min(Math.max(risk ?? 0, 0), 1));
  return Object.assign(badge, { title: risk ?? "" });
}

function originOf({ mark, label }) {
  if (mark || !label) return "";
  return `${label.correct ? "right" : "wrong"}, by ${label.by ?? "the file's label"}`;
}

// A card draws an answer. `onMark` is called after each change of its mark.
class Card {
  constructor(answer, level, onMark) {
    Object.assign(this, { answer, level, onMark });
    const { id, line, risk, question, error, warnings, references, columns } = answer;
    const facts = references.length > 0 ? [["references", references.join("; ")], ...columns] : columns;
    const toggle = (correct) => () =>
      answer.mark?.correct === correct ? this.mark(null) : this.markWhole(correct);
    this.right = button("right", "Right", "Mark as right (R)", toggle(true));
    this.wrong = button("wrong", "Wrong", "Mark as wrong (W)", toggle(false));
    this.choose = button("choose", "Mark words", "The selected words are wrong (S)", () =>
      this.markSelection(),
    );
    this.choose.hidden = true;
    // A press would otherwise drop the selection that the button is about.
    this.choose.onpointerdown = (event) => event.preventDefault();
    this.origin = make("span.origin");
    this.body = make("div");
    this.chips = make("div.chips");
    this.element = make(
      "article",
      make(
        "header",
        riskBadge(risk),
        make("span.place", `line ${line}`, id !== null && [" · id ", make("bdi", visible(id))]),
        answer.is_whole && make("div.actions", this.origin, this.choose, this.right, this.wrong),
      ),
      question && textBlock("div.question", question),
      this.body,
      this.chips,
      error && textBlock("p.error", error),
      warnings.map((warning) => textBlock("p.warning", warning)),
      foldedParts(answer),
      facts.length > 0 && make("dl.columns", facts.map((fact) => make("div", term(fact)))),
    );
    this.element.tabIndex = -1;
    this.update();
  }

  // Draws again all that depends on the mark or on the level of the shading.
  update() {
    const { answer } = this;
    const label = labelOf(answer);
    this.element.dataset.label = label ? (label.correct ? "right" : "wrong") : "";
    this.right.ariaPressed = answer.mark?.correct === true;
    this.wrong.ariaPressed = answer.mark?.correct === false;
    this.origin.replaceChildren(make("bdi", visible(originOf(answer))));
    this.response = drawResponse(answer, this.level);
    const lack = answer.response === null ? "There is no response." : "The answer has no text.";
    this.body.replaceChildren(this.response ?? make("p.missing", lack));

    const spans = label?.spans ?? [];
    const units = spans.length > 0 ? unitsOf(answer) : [];
    const chip = (span) => {
      const words = make("bdi", visible(units.slice(...span).join("")));
      const drop = () => this.mark(spanMark(spans.filter((it) => it !== span)));
      return button("chip", ["× ", words], "These words are not wrong", drop);
    };
    this.chips.replaceChildren("Wrong words:", ...spans.map(chip));
    this.chips.hidden = spans.length === 0;
  }

  mark(mark) {
    if (!this.answer.is_whole || mark === this.answer.mark) return;
    setMark(this.answer, mark);
    this.update();
    this.onMark();
  }

  markWhole(correct) {
    this.mark(wholeMark(this.answer, correct));
  }

  selectedSpan() {
    return selectedSpan(this.answer, this.response);
  }

  markSelection() {
    const span = this.selectedSpan();
    if (!span) return;
    getSelection().removeAllRanges();
    this.mark(spanMark([...(labelOf(this.answer)?.spans ?? []), span]));
  }
}

