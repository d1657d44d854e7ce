// The vocabulary, and words to ids as bpe.kernels.encode does it.

const POSITIONS = 2 ** 28; // a heap entry is rank * POSITIONS + position, which a double holds exactly

class MinHeap {
  items = [];

  push(item) {
    const { items } = this;
    let i = items.length;
    for (; i > 0 && items[(i - 1) >> 1] > item; i = (i - 1) >> 1) items[i] = items[(i - 1) >> 1];
    items[i] = item;
  }

  pop() {
    const { items } = this;
    const [top, last] = [items[0], items.pop()];
    let i = 0;
    for (let child = 1; child < items.length; i = child, child = 2 * child + 1) {
      if (items[child + 1] < items[child]) child++;
      if (items[child] >= last) break;
      items[i] = items[child];
    }
    if (items.length) items[i] = last;
    return top;
  }
}

/**
 * At a smaller size the vocabulary has the tokens that no merge makes, and the tokens of its first merges.
 * For a tokenizer trained here, that is what `bpe cut` gives.
 */
class Model {
  constructor({ texts, lengths, byteIds, characterIds, ties, lefts, rights, shifts, counts, wholeWords }) {
    Object.assign(this, { texts, lengths, byteIds, lefts, rights, counts });
    this.size = texts.length;
    this.characterIds = new Map(characterIds); // empty in a byte-level tokenizer
    this.ties = new Map(ties); // for a merge that ties with an earlier merge, the earlier merge's rank
    this.made = Int32Array.from(shifts, (shift, rank) => shift + rank); // by rank
    this.wholeWords = new Map(wholeWords); // empty unless the tokenizer sets ignore_merges
    this.rankOf = new Int32Array(this.size).fill(-1); // the rank of the first merge that makes each token
    this.firstRanks = [];
    this.slots = new Int32Array(2 ** (33 - Math.clz32(lefts.length))).fill(-1); // ranks, hashed by pair
    this.made.forEach((token, rank) => {
      this.slots[this.slotOf(lefts[rank], rights[rank])] = rank;
      if (this.rankOf[token] < 0) this.firstRanks.push((this.rankOf[token] = rank));
    });
    this.smallest = this.size - this.firstRanks.length;
  }

  slotOf(left, right) {
    const { slots } = this;
    const hash = Math.imul(Math.imul(left, 0x9e3779b1) ^ right, 0x85ebca6b);
    for (let slot = hash ^ (hash >>> 15); ; slot++) {
      const rank = slots[(slot &= slots.length - 1)];
      if (rank < 0 || (this.lefts[rank] === left && this.rights[rank] === right)) return slot;
    }
  }

  /** The smallest size at which the merge of this rank applies. */
  sizeWith(rank) {
    return this.smallest + this.firstRanks.findLastIndex((first) => first <= rank) + 1;
  }

  /**
   * Encode the words from `Splitter.split`. Returns their ids, the ranks of the last merge made and of the next merge
   * that a larger size would make (or -1), and the bytes that were left out because they have no token.
   */
  encode(words, size) {
    const limit = this.firstRanks[size - this.smallest] ?? this.made.length;
    const [known, ids] = [new Map(), []];
    const [ranks, lacking] = [{ last: -1, next: -1 }, new Set()];
    const knownBytes = (word) => toUtf8.encode(word).filter((byte) => this.byteIds[byte] >= 0 || !lacking.add(byte));
    const idsOf = (text) => Array.from(knownBytes(text), (byte) => this.byteIds[byte]);
    const lettersOf = (word) => Array.from(word).flatMap((letter) => this.characterIds.get(letter) ?? idsOf(letter));
    for (const word of words) {
      if (!known.has(word)) {
        known.set(word, typeof word === "number" ? [word] : this.encodeWord(word, lettersOf(word), limit, ranks));
      }
      for (const id of known.get(word)) ids.push(id);
    }
    return { ids, ...ranks, lacking };
  }

  /** Merge one word. `ids` starts as the ids of its letters, and an id becomes -1 once it is merged away. */
  encodeWord(word, ids, limit, ranks) {
    if (this.wholeWords.size) {
      const whole = this.wholeWords.get(bytesOf(word));
      if (whole !== undefined && this.rankOf[whole] < limit) {
        ranks.last = Math.max(ranks.last, this.rankOf[whole]);
        return [whole];
      }
    }
    const [previous, next] = [ids.map((_, i) => i - 1), ids.map((_, i) => i + 1)];
    const heap = new MinHeap();
    const rankAt = (i) => (ids[i] >= 0 && next[i] < ids.length ? this.slots[this.slotOf(ids[i], ids[next[i]])] : -1);
    const entryOf = (rank, i) => (this.ties.get(rank) ?? rank) * POSITIONS + i;
    const offer = (i) => {
      const rank = rankAt(i);
      if (rank >= 0) heap.push(entryOf(rank, i));
    };
    ids.forEach((_, i) => offer(i));
    while (heap.items.length) {
      const entry = heap.pop();
      const i = entry % POSITIONS;
      const rank = rankAt(i);
      if (entryOf(rank, i) !== entry) continue;
      if (rank >= limit) {
        if (ranks.next < 0 || rank < ranks.next) ranks.next = rank;
        continue;
      }
      ranks.last = Math.max(ranks.last, rank);
      ids[i] = this.made[rank];
      ids[next[i]] = -1;
      next[i] = next[next[i]];
      if (next[i] < ids.length) previous[next[i]] = i;
      offer(i);
      if (i > 0) offer(previous[i]);
    }
    return ids.filter((id) => id >= 0);
  }
}
