// Ids as a row of coloured tokens.

const MOST_PIECES = 1500;
const HUES = 6;

/** The places of the ids from `start` to `stop`, in runs that begin and end with a character. */
function characterRuns(model, ids, start, stop) {
  const runs = [];
  for (let at = start; at < stop; at++) {
    if (runs.length && /^\\x[89ab]/.test(model.texts[ids[at]])) runs.at(-1).push(at);
    else runs.push([at]);
  }
  return runs;
}

/** Draw the tokens around the place `changed`, and bring that into view. `makeToken` is given an id and classes. */
function showPieces(box, model, ids, changed, makeToken) {
  const start = changed < MOST_PIECES - 100 ? 0 : Math.min(changed - 100, Math.max(ids.length - MOST_PIECES, 0));
  const stop = Math.min(start + MOST_PIECES, ids.length);
  const [pieces, tokens] = [start ? [element("p", "muted", `after ${number(start)} more`)] : [], []];
  let [hue, offset] = [-1, ids.slice(0, start).reduce((sum, id) => sum + model.lengths[id], 0)];
  for (const run of characterRuns(model, ids, start, stop)) {
    // Coloured by place in the text, so that a merge does not repaint all the tokens after it.
    hue = offset % HUES === hue ? (hue + 1) % HUES : offset % HUES;
    const [drawn, bytes] = [run.map((at) => makeToken(ids[at], `hue-${hue}`)), run.map((at) => unescaped(model.texts[ids[at]])).join("")];
    offset += bytes.length;
    tokens.push(...drawn);
    const isWhole = run.length === 1;
    pieces.push(isWhole ? drawn[0] : element("span", "character", element("b", "", textOf(bytes)), element("span", "", ...drawn)));
    if (bytes.includes("\n")) pieces.push(document.createElement("br"));
  }
  if (stop < ids.length) pieces.push(element("p", "muted", `and ${number(ids.length - stop)} more`));
  fill(box, ...pieces);
  const [token, frame] = [tokens[Math.min(changed - start, tokens.length - 1)], box.getBoundingClientRect()];
  const place = token?.getBoundingClientRect();
  if (place && (place.top < frame.top || place.bottom > frame.bottom)) box.scrollTop += place.top - frame.top - frame.height / 3;
}

/** Return a function that finds the first place where its ids differ from the ids of its previous call. */
function changeFinder() {
  let [before, changed] = [[], 0];
  return (ids) => {
    const at = ids.findIndex((id, place) => id !== before[place]);
    changed = at >= 0 ? at : ids.length < before.length ? ids.length : changed;
    before = ids;
    return changed;
  };
}
