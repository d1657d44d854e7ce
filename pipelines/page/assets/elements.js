// Builders of elements. Tokens reach the page only as text nodes, so none can become markup.

const LONGEST_LABEL = 80;
const SPACE_OR_ESCAPE = new RegExp(`(\\p{Zs}|${ESCAPE.source})`, "u");
const byId = (id) => document.getElementById(id);
const number = new Intl.NumberFormat("en-US").format;
const counted = (count, noun) => `${number(count)} ${noun}${count === 1 ? "" : "s"}`;

function element(tag, className, ...children) {
  const made = document.createElement(tag);
  made.className = className;
  made.append(...children);
  return made;
}

/** A token's readable text, with its spaces and escapes marked. */
function tokenText(text, longest = LONGEST_LABEL) {
  const characters = Array.from(text);
  const shown = characters.length > longest ? `${characters.slice(0, longest).join("")}…` : text;
  const parts = shown.split(SPACE_OR_ESCAPE).map((part, i) => {
    if (i % 2 === 0) return part;
    if (part === "\\\\") return "\\";
    return element("span", part === " " ? "space" : part.length === 1 ? "other-space" : "escape", part);
  });
  return element("span", "token-text", ...parts.filter(Boolean));
}

function tokenElement(tag, model, id, className) {
  return element(tag, `token ${className}`, tokenText(model.texts[id]), element("small", "", id));
}

/** A token of the first tokenizer, with its id. A click on any of these shows the token's merge tree. */
function tokenButton(model, id, className = "") {
  const button = tokenElement("button", model, id, className);
  button.dataset.id = id;
  return button;
}
