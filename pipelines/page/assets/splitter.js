// Text to words, as bpe.splitting does it.

const [EMIT, ACCEPT, REWIND] = [1, 2, 4]; // as in bpe.kernels.scan
const END = 0;

/** A table by code point, from its runs. */
function expandRuns({ starts, values }) {
  const table = new Uint8Array(0x110000);
  starts.forEach((start, run) => table.fill(values[run], start, starts[run + 1]));
  return table;
}

/** The words of a text by the compiled automaton: `mark_words`, a character a step. */
function automatonWords({ classes: runs, width, states, actions }) {
  const classes = expandRuns(runs);
  return (text) => {
    const characters = Array.from(text);
    const stop = characters.length;
    const marks = new Uint8Array(stop + 1);
    for (let at = 0, gapEnd = -1; at < stop; ) {
      for (let state = 0; ; at++) {
        const edge = state * width + (at < stop ? classes[characters[at].codePointAt(0)] : END);
        marks[at] = actions[edge];
        state = states[edge];
        if (at === stop || marks[at] & REWIND) break;
      }
      while (!(marks[at] & (EMIT | ACCEPT))) at--;
      if (marks[at] & EMIT) {
        // No match starts here: the character begins a gap, or lengthens one.
        marks[at] = at === gapEnd ? 0 : EMIT;
        gapEnd = ++at;
      }
    }
    const words = [];
    characters.forEach((character, at) => {
      if (marks[at] & EMIT) words.push(character);
      else words[words.length - 1] += character;
    });
    return words;
  };
}

/** The words by the browser's own engine, with each gap as a word; null if it rejects the expression. */
function regexWords(expression) {
  // The `u` flag, which \p needs, rejects harmless escapes such as \' that Python allows.
  const source = expression.replace(/\\([^])/gu, (escape, character) =>
    /[ -~]/.test(character) && /\W/.test(character) ? `\\x${character.charCodeAt(0).toString(16)}` : escape,
  );
  let pattern;
  try {
    pattern = new RegExp(source, "gmu");
  } catch {
    return null;
  }
  return (text) => {
    const edges = [0];
    for (const match of text.matchAll(pattern)) edges.push(match.index, match.index + match[0].length);
    return edges.map((edge, i) => text.slice(edge, edges[i + 1])).filter(Boolean);
  };
}

/** A function from a piece of text to smaller pieces; null if this browser cannot run the step. */
function stepOf({ unsupported, prefixSpace, automaton, expression }) {
  if (unsupported) return null;
  if (prefixSpace) return (text) => [text.startsWith(" ") ? text : ` ${text}`];
  return automaton ? automatonWords(automaton) : regexWords(expression);
}

/** A function that cuts these tokens out of a text, and puts their ids in their places. */
function tokenCutter(tokens) {
  if (!tokens.length) return (text) => [text];
  const byText = new Map(tokens.map((token) => [token.text, token]));
  const longestFirst = [...byText.keys()].sort((a, b) => b.length - a.length);
  const pattern = new RegExp(`(${longestFirst.map((text) => text.replace(/[\\^$.*+?()[\]{}|]/g, "\\$&")).join("|")})`);
  return (text) =>
    text.split(pattern).map((part, i, parts) => {
      if (i % 2) return byText.get(part).id;
      if (byText.get(parts[i - 1])?.stripsAfter) part = part.replace(/^\p{White_Space}+/u, "");
      if (byText.get(parts[i + 1])?.stripsBefore) part = part.replace(/\p{White_Space}+$/u, "");
      return part;
    });
}

class Splitter {
  constructor({ steps, form, notNormalized, spacing, added }) {
    this.isExact = steps.every((step) => step.prefixSpace || step.automaton);
    this.steps = steps.map(stepOf);
    this.canRun = this.steps.every(Boolean);
    this.form = form;
    this.respace = (text) => (spacing ? (spacing.prefix ? " " : "") + text.replaceAll("▁", " ") : text);
    this.notNormalized = form && expandRuns(notNormalized);
    const late = added.filter((token) => token.normalized).map((token) => ({ ...token, text: this.normalize(token.text) }));
    const early = added.filter((token) => !token.normalized);
    // One version ignores special tokens, and the other finds them.
    this.cutters = [false, true].map((all) =>
      [early, late].map((tokens) => tokenCutter(tokens.filter((token) => all || !token.special))),
    );
  }

  /** Newer characters stay as they are. Unicode never changes how it normalizes the older ones. */
  normalize(text) {
    if (!this.form) return text;
    let [done, waiting] = ["", ""];
    for (const character of text) {
      if (this.notNormalized[character.codePointAt(0)]) {
        done += waiting.normalize(this.form) + character;
        waiting = "";
      } else waiting += character;
    }
    return done + waiting.normalize(this.form);
  }

  /** Words as strings, and added tokens as their ids. */
  split(text, allowSpecial) {
    const [early, late] = this.cutters[Number(allowSpecial)];
    const stages = [early, (part) => late(this.respace(this.normalize(part))), ...this.steps];
    return stages.reduce(
      (parts, stage) => parts.flatMap((part) => (typeof part === "number" ? part : stage(part))).filter((part) => part !== ""),
      [text.replace(/\p{Surrogate}/gu, "\ufffd")],
    );
  }
}
