// Timed words: grouping them into passages, and keeping their times through a correction.
const UNSPACED = "\\u0e00-\\u109f\\u1780-\\u17ff\\u3001-\\u30ff\\u3400-\\u9fff\\uff01-\\uff1f";
const WORD = new RegExp(`[${UNSPACED}]|[^\\s${UNSPACED}]+`, "g");
const TIGHT = new RegExp(`^[${UNSPACED}]{2}$`);
const MARGIN_SECONDS = 0.3;

export const spaceBetween = (before, word) => (!before || TIGHT.test(before.text.at(-1) + word.text[0]) ? "" : " ");
export const textOf = (words) => words.map((word, index) => spaceBetween(words[index - 1], word) + word.text).join("");

// A name in Latin letters may begin an Arabic sentence, so the first letter does not decide.
export function directionOf(text) {
  const count = (pattern) => text.match(pattern)?.length ?? 0;
  return 2 * count(/[\u0590-\u08ff]/g) > count(/\p{L}/gu) ? "rtl" : "ltr";
}

// Groups words into passages that are short enough to train on, with margins in the pauses beside them.
export function passagesOf(transcript) {
  const passages = [];
  for (const word of transcript.words ?? transcript.segments) {
    const last = passages.at(-1), before = last?.words.at(-1);
    const pause = last ? word.start - before.end : Infinity, seconds = last ? word.end - last.start : 0;
    const endsSentence = last && /[.?!。？！؟]["”]?$/.test(before.text) && seconds > 3 && pause >= 0.1;
    const margin = Math.min(MARGIN_SECONDS, Math.max(0, pause) / 2);
    if (pause >= 1 || word.speaker !== before.speaker || endsSentence || (seconds > 18 && pause >= 0.15) || seconds > 29) {
      if (last) last.end = before.end + margin;
      passages.push({ start: Math.max(0, word.start - margin), speaker: word.speaker ?? "", isChecked: false, words: [] });
    }
    passages.at(-1).words.push(word);
    passages.at(-1).end = word.end + MARGIN_SECONDS;
  }
  return passages.map((passage) => ({ ...passage, start: Number(passage.start.toFixed(3)), end: Number(passage.end.toFixed(3)) }));
}

// Words that stay keep their times. New ones share the time of those that they replace, or of the gap.
export function retimed(passage, text) {
  const old = passage.words, texts = text.match(WORD) ?? [];
  const key = (word) => word.toLowerCase().replace(/\p{P}/gu, "");
  const [oldKeys, keys] = [old.map((word) => key(word.text)), texts.map(key)];
  const common = Array.from({ length: old.length + 1 }, () => new Uint16Array(texts.length + 1));
  for (let a = old.length - 1; a >= 0; a--) {
    for (let b = texts.length - 1; b >= 0; b--) {
      common[a][b] = oldKeys[a] === keys[b] ? common[a + 1][b + 1] + 1 : Math.max(common[a + 1][b], common[a][b + 1]);
    }
  }
  const words = [];
  for (let a = 0, b = 0; b < texts.length; a++, b++) {
    const [firstOld, first] = [a, b];
    while ((a < old.length || b < texts.length) && oldKeys[a] !== keys[b]) {
      if (b === texts.length || (a < old.length && common[a + 1][b] >= common[a][b + 1])) a++;
      else b++;
    }
    const start = a > firstOld ? old[firstOld].start : old[a - 1]?.end ?? passage.start;
    const end = a > firstOld ? old[a - 1].end : old[a]?.start ?? passage.end;
    const timeOf = (index) => Number((start + (Math.max(0, end - start) * index) / (b - first)).toFixed(3));
    words.push(...texts.slice(first, b).map((newText, index) => ({ text: newText, start: timeOf(index), end: timeOf(index + 1), confidence: 1 })));
    if (b < texts.length) words.push({ ...old[a], text: texts[b] });
  }
  return words;
}
