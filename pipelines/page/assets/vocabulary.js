// The searchable vocabulary and the merge tree. Only one page of tokens is ever in the document.

const MOST_LEAVES = 48;
const [FIRST_PARENTS, MORE_PARENTS] = [12, 200];

/** The tree is opened level by level, as far as MOST_LEAVES: a token may be thousands of bytes long. */
function mergeTree(model, root) {
  const branch = (id) => {
    const button = tokenButton(model, id, model.rankOf[id] < 0 ? "hue-plain" : "hue-0");
    return { id, box: element("div", "branch", button) };
  };
  const waiting = [branch(root)];
  let leaves = 1;
  for (const { id, box } of waiting) {
    const rank = model.rankOf[id];
    if (rank < 0) continue;
    if (leaves++ >= MOST_LEAVES) {
      box.append(element("small", "", "⋯"));
      continue;
    }
    const parts = [branch(model.lefts[rank]), branch(model.rights[rank])];
    box.append(element("div", "parts", ...parts.map((part) => part.box)));
    waiting.push(...parts);
  }
  return waiting[0].box;
}

function showToken(model, { scriptNames, scripts, uses }, id) {
  const rank = model.rankOf[id];
  const facts = [`id ${id}`, counted(model.lengths[id], "byte"), scriptNames[scripts[id]]];
  if (rank >= 0) facts.push(`merge ${number(rank + 1)}`);
  if (rank >= 0 && model.counts[rank] !== null) facts.push(`seen ${counted(model.counts[rank], "time")} in training`);
  if (uses) facts.push(`${counted(uses[id], "use")} in held-out text`);
  byId("token-facts").replaceChildren(tokenText(model.texts[id], 1000), element("span", "muted", facts.join(" · ")));

  const tree = byId("tree");
  fill(tree, mergeTree(model, id));
  tree.scrollLeft = (tree.scrollWidth - tree.clientWidth) / 2;

  const parents = [...new Set(model.made.filter((_, r) => model.lefts[r] === id || model.rights[r] === id))];
  showParents(model, parents, FIRST_PARENTS);
}

function showParents(model, parents, shown) {
  const lead = parents.length ? `Merged into ${counted(parents.length, "token")}` : "Not merged further";
  const buttons = parents.slice(0, shown).map((parent) => tokenButton(model, parent, "hue-plain"));
  const more = element("button", "more", `Show ${number(Math.min(parents.length - shown, MORE_PARENTS))} more`);
  more.onclick = () => {
    showParents(model, parents, shown + MORE_PARENTS);
    byId("parents").querySelectorAll(".token")[shown].focus();
  };
  fill(byId("parents"), element("span", "muted", lead), ...buttons, shown < parents.length ? more : "");
}

/** Move the merge tree into a dialog, so that a token can be inspected without scrolling away. */
function popUp() {
  const [popup, home] = [byId("popup"), byId("token-home")];
  home.style.minHeight = `${home.offsetHeight}px`;
  popup.append(byId("token"));
  popup.onclick = ({ target }) => target === popup && popup.close();
  popup.onclose = () => {
    if (popup.open) return;
    home.append(byId("token"));
    home.style.minHeight = "";
  };
  popup.showModal();
}

function startVocabulary(model, data) {
  const [search, script, order] = ["search", "script", "order"].map(byId);
  const find = searcher(model, data);
  const pageSize = innerWidth < 600 ? 24 : 56;
  let [found, start, chosen] = [[], 0, -1];

  const showPage = (from) => {
    start = from;
    const ids = found.slice(start, start + pageSize);
    const among = script.value === "" ? "" : ` among “${script.selectedOptions[0].text}”`;
    fill(byId("matches"), ...ids.map((id) => tokenButton(model, id)));
    byId("found").textContent = found.length
      ? `${number(start + 1)}–${number(start + ids.length)} of ${counted(found.length, "token")}${among}`
      : `No token matches${among}${among && "; try all scripts"}`;
    byId("previous").ariaDisabled = start === 0;
    byId("next").ariaDisabled = start + pageSize >= found.length;
    markChosen();
  };
  const markChosen = () => {
    for (const button of byId("matches").children) button.ariaPressed = Number(button.dataset.id) === chosen;
  };
  const choose = (id) => {
    showToken(model, data, (chosen = id));
    markChosen();
  };
  const refresh = () => {
    found = find(search.value, script.value, order.value);
    showPage(0);
    if (found.length) return choose(found[0]);
    byId("token-facts").replaceChildren(element("span", "muted", "No token is chosen."));
    for (const part of ["tree", "parents"]) byId(part).replaceChildren();
  };

  search.oninput = script.onchange = order.onchange = refresh;
  byId("previous").onclick = () => start && showPage(start - pageSize);
  byId("next").onclick = () => start + pageSize < found.length && showPage(start + pageSize);
  document.addEventListener("click", ({ target }) => {
    const [token, row] = [target.closest("[data-id]"), target.closest("[data-script]")];
    if (token) {
      const isReplaced = byId("token").contains(token);
      if (!byId("vocabulary").contains(token)) popUp();
      choose(Number(token.dataset.id));
      if (isReplaced) byId("tree").querySelector("button").focus();
      else if (!byId("popup").open) byId("token-facts").scrollIntoView({ block: "nearest" });
    } else if (row) {
      [search.value, script.value] = ["", row.dataset.script];
      refresh();
    }
  });
  refresh();
  // The first ids are bytes, which have no tree: open on a token that has one worth a look.
  const inviting = model.made.find((id) => model.lengths[id] >= 9 && /^ \p{L}+$/u.test(model.texts[id]));
  choose(inviting ?? model.made.at(-1) ?? 0);
}
