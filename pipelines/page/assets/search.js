// Find tokens by their bytes, by their text in any letter case, or by id.

/** Return a function that finds ids by query, script and order. An exact match of id or text comes first. */
function searcher(model, { scripts, uses }) {
  const orders = {
    id: (a, b) => a - b,
    newest: (a, b) => b - a,
    longest: (a, b) => model.lengths[b] - model.lengths[a],
    used: (a, b) => uses[b] - uses[a],
  };
  let tokens, folded; // made at the first search, to keep them out of the page's start

  /** Rank a match: 0 for the id, 1 for the exact text, 2 for the spelling in files, 3 for a substring, or -1. */
  const closeness = (query) => {
    tokens ??= model.texts.map(unescaped);
    folded ??= model.texts.map((text) => text.replace(ESCAPE, "\0").toLowerCase());
    const wantedId = /^\s*(\d+|\d{1,3}([,_ ]\d{3})+)\s*$/.test(query) ? Number(query.replace(/\D/g, "")) : -1;
    // A backslash may begin an escape, or be itself. An é is more likely meant as itself than as GPT-2's byte.
    const [plain, spelled] = [new Set([bytesOf(query), unescaped(query)]), unspelled(query)];
    const [parts, lower] = [[...plain, ...(spelled && /[ĠĊ▁]|^<0x/.test(query) ? [spelled] : [])], query.toLowerCase()];
    return (id) => {
      if (id === wantedId) return 0;
      if (plain.has(tokens[id])) return 1;
      if (tokens[id] === spelled) return 2;
      return folded[id].includes(lower) || parts.some((part) => tokens[id].includes(part)) ? 3 : -1;
    };
  };
  return (query, script, order) => {
    const [found, place] = [[[], [], [], []], query ? closeness(query) : () => 3];
    for (let id = 0; id < model.size; id++) {
      if (script === "" || scripts[id] === Number(script)) found[place(id)]?.push(id);
    }
    return found[0].concat(found[1], found[2], found[3].sort(orders[order]));
  };
}
