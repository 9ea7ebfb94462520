// Makes elements. A string only ever becomes a text node, so no text is read as markup.

const byId = (id) => document.getElementById(id);

// Makes an element of a tag and its classes, as in "p.warning". Absent children are left out.
function make(name, ...children) {
  const [tag, ...classes] = name.split(".");
  const element = document.createElement(tag);
  element.classList.add(...classes);
  for (const child of children.flat(2)) if (child) element.append(child);
  return element;
}

// These characters would be invisible, or would reorder the text around them.
const CONTROL = /([\0-\x08\x0b\x0c\x0e-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069])/;

// Gives the nodes for a user's text. A control character shows as its code, and stays in the text
// unseen, so that offsets still count it.
function visible(text) {
  return text.split(CONTROL).map((part, at) => {
    if (at % 2 === 0) return part;
    const control = make("span.control", make("span", part));
    control.dataset.code = `U+${part.charCodeAt(0).toString(16).toUpperCase().padStart(4, "0")}`;
    return control;
  });
}

// Makes an element for a user's text, which has a direction of its own.
function textBlock(name, text) {
  return Object.assign(make(`${name}.text`, visible(text)), { dir: "auto" });
}

function button(name, content, title, act) {
  return Object.assign(make(`button.${name}`, content), { title, onclick: act });
}

const counted = (count, noun) => `${count.toLocaleString("en")} ${noun}${count === 1 ? "" : "s"}`;

