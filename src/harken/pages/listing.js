// Rows are added to the document a page at a time. Texts enter it only as text nodes.
const PAGE_SIZE = 50;
const [form, list, count, more] = ["filters", "rows", "count", "more"].map((id) => document.getElementById(id));
const searchable = (text) => text.toLowerCase().replace(/[\s\p{P}]+/gu, " ");
const rows = JSON.parse(document.getElementById("data").textContent).map(
  ([id, speaker, text, heard, edits, compared, score, sound], place) => {
    const errors = edits.replaceAll("=", "").length, words = edits.replaceAll("i", "").length;
    const searched = searchable([id, text, heard, ...compared].join("\0"));
    return { id, speaker, text, heard, edits, compared, score, sound, place, errors, words, rate: errors / Math.max(1, words), searched };
  });
const byName = new Intl.Collator(undefined, { numeric: true }).compare;
const sorted = {};
let matches = [], confusion = null;

function make(tag, properties, ...children) {
  const element = Object.assign(document.createElement(tag), properties);
  element.append(...children);
  return element;
}

function directionOf(text) {
  return 2 * (text.match(/[\u0590-\u08ff]/g)?.length ?? 0) > (text.match(/\p{L}/gu)?.length ?? 0) ? "rtl" : "ltr";
}

// Returns [edit, reference word, hypothesis word] for each aligned pair, as it was scored.
function pairsOf(row) {
  const [ref, hyp] = row.compared.map((scored, side) => (scored ?? [row.text, row.heard][side]).split(" "));
  let a = 0, b = 0;
  return [...row.edits].map((edit) => [edit, edit === "i" ? "" : ref[a++], edit === "d" ? "" : hyp[b++]]);
}

// Marks the errors in the text as written if its words match the scored ones one for one, or else in the scored text.
function sentence(label, text, marks) {
  const kinds = { s: "substituted", d: "deleted", i: "inserted" };
  const line = (name, words, gap) => make("p", { className: "sentence" }, make("small", {}, name), make("span", { dir: directionOf(words.join("")) },
    ...words.flatMap((word, index) => [index ? gap(words[index - 1], word) : "", marks[index]?.[0] in kinds ? make("mark", { className: kinds[marks[index][0]] }, word) : word])));
  const written = text.split(" "), compared = marks.map(([, word]) => word);
  const plain = (word) => word.toLowerCase().replace(/\p{P}/gu, "");
  if (marks.every(([edit]) => edit === "=") || written.map(plain).join(" ") === compared.map(plain).join(" ")) return [line(label, written, () => " ")];
  const gap = (before, word) => (/^[\u0e00-\u109f\u3040-\u9fff]{2}$/.test(before.at(-1) + word[0]) ? "" : " ");
  const marked = line("As scored", compared, gap);
  if (marked.lastChild.textContent === text) return [line(label, compared, gap)];
  marks = [];
  return [line(label, [text], gap), marked];
}

function articleOf(row) {
  const pairs = pairsOf(row), side = (index) => pairs.filter((pair) => pair[index]).map((pair) => [pair[0], pair[index]]);
  const facts = [row.score === null ? "" : `score ${row.score.toFixed(3)}`, `words: ${row.words}, errors: ${row.errors}`].filter(Boolean).join(" · ");
  const about = make("span", {}, make("b", {}, make("bdi", {}, row.id)), " ", make("small", {}, make("bdi", {}, row.speaker ?? ""), row.speaker ? " · " : "", facts));
  const header = make("header", {}, about);
  if (row.sound) {
    const [src, note] = row.sound, player = make("audio", { controls: true, preload: "none", src, ariaLabel: `Play ${row.id}` });
    player.onerror = () => player.replaceWith(make("small", {}, "The recording is not where it was, or this browser cannot play it."));
    header.append(make("span", {}, make("small", {}, note), player));
  }
  return make("article", {}, header, ...sentence("Text", row.text, side(1)), ...sentence("Heard", row.heard, side(2)));
}

function showMore() {
  const first = list.children.length;
  list.append(...matches.slice(first, first + PAGE_SIZE).map(articleOf));
  more.hidden = list.children.length >= matches.length;
}

function update() {
  const { search, speaker, kind, order } = Object.fromEntries(new FormData(form));
  const sign = { score: 1, place: 1 }[order] ?? -1;
  sorted[order] ??= rows.toSorted(order === "id" ? (a, b) => byName(a.id, b.id) : (a, b) => sign * (a[order] - b[order]) || b.rate - a.rate);
  const query = searchable(search).trim(), edits = new RegExp(kind);
  const hasConfusion = (row) => row.errors && pairsOf(row).some(([, ref, hyp]) => ref === confusion[0] && hyp === confusion[1]);
  matches = sorted[order].filter((row) => (!speaker || row.speaker === speaker) && row.searched.includes(query) && edits.test(row.edits) && (!confusion || hasConfusion(row)));
  const which = confusion ? `, in which “${confusion[0] || "nothing"}” was heard as “${confusion[1] || "nothing"}”` : "";
  count.textContent = `${matches.length.toLocaleString("en")} of ${rows.length.toLocaleString("en")} utterances${which}.`;
  list.replaceChildren();
  showMore();
}

for (const name of [...new Set(rows.map((row) => row.speaker))].filter(Boolean).sort(byName)) form.speaker.add(new Option(name, name));
form.speaker.parentElement.hidden = form.speaker.length < 2;
form.oninput = update;
form.onsubmit = (event) => event.preventDefault();
form.onreset = () => {
  confusion = null;
  setTimeout(update);
};
more.onclick = showMore;
for (const link of document.querySelectorAll("a[data-speaker], a[data-said]")) {
  link.onclick = () => {
    form.reset();
    form.speaker.value = link.dataset.speaker ?? "";
    confusion = "said" in link.dataset ? [link.dataset.said, link.dataset.heard] : null;
    update();
  };
}
update();
