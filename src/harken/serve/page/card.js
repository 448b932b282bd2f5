// A card shows one recording. Transcripts and names enter the document only as text nodes and values.
import { asText, contentOf, offer } from "./downloads.js";
import { changes, Hindrance } from "./server.js";
import * as storage from "./storage.js";
import { directionOf, retimed, spaceBetween, textOf } from "./words.js";

const DOUBTFUL_BELOW = 0.6;
const fromTemplate = (id) => document.getElementById(id).content.firstElementChild.cloneNode(true);
const make = (tag, properties) => Object.assign(document.createElement(tag), properties);
const clock = (seconds) => new Date(1000 * seconds).toISOString().slice(seconds < 3600 ? 14 : 11, 19);

// All cards, newest first. Fires "change" when one is added, finished or deleted.
export const cards = Object.assign(new EventTarget(), { all: [] });
const announce = () => cards.dispatchEvent(new Event("change"));

// Another tab with this page must not save an older state over this one's.
const tabs = new BroadcastChannel("harken");
tabs.onmessage = ({ data: { id, record } }) => cards.all.find((card) => card.record.id === id)?.adopt(record);

export function newRecord(name) {
  const id = `${Date.now()}-${String(newRecord.count++).padStart(4, "0")}${Math.random().toString(36).slice(2, 6)}`;
  return { id, name, passages: [], names: {}, isDone: false };
}
newRecord.count = 0;

export class Card {
  onCancel = null;
  onRetry = null;
  #timeOf = new WeakMap();

  constructor(record) {
    this.record = record;
    this.element = fromTemplate("card");
    this.player = this.#part("audio");
    this.#part("h2").textContent = record.name;
    this.player.ariaLabel = `Play ${record.name}`;
    this.#part(".cancel").onclick = () => this.onCancel();
    this.#part(".retry").onclick = () => this.onRetry();
    this.#part(".delete").onclick = () => this.#delete();
    this.#part(".downloads").onclick = ({ target }) => target.value && this.#download(target.value);
    this.#part(".cancel").textContent = record.isLive ? "Stop" : "Cancel";
    this.player.onseeked = () => this.#follow();
    this.player.onplay = () => {
      for (const card of cards.all) if (card !== this) card.player.pause();
      this.#follow();
    };
    this.player.onerror = () => this.tell("This browser cannot play the recording's format.");
    this.#show(record.passages);
    document.getElementById("cards").prepend(this.element);
    cards.all.unshift(this);
    this.tell("");
  }

  #part(selector) {
    return this.element.querySelector(selector);
  }

  // Shows a status message. `progress` is a fraction, true if that is unknown, or undefined when the card is idle.
  tell(message, { isError = false, progress } = {}) {
    const hadFocus = this.element.contains(document.activeElement), isBusy = progress !== undefined;
    Object.assign(this.#part(".message"), { textContent: message, className: `message${isError ? " error" : ""}` });
    this.#part("progress").hidden = !isBusy;
    if (typeof progress === "number") this.#part("progress").value = progress;
    else this.#part("progress").removeAttribute("value");
    this.#part(".cancel").hidden = !(isBusy && this.onCancel);
    this.#part(".retry").hidden = isBusy || this.record.isDone || !this.onRetry;
    this.#part(".result").hidden = !this.record.passages.length || isBusy;
    if (hadFocus && document.activeElement.closest("[hidden]")) this.element.focus();
    announce();
  }

  showPartial(text) {
    Object.assign(this.#part(".partial"), { textContent: text, dir: directionOf(text) });
  }

  // Does nothing while the user is editing a passage.
  scrollToEnd() {
    if (document.activeElement.isContentEditable) return;
    this.#part(".passages").scrollTop = this.#part(".passages").scrollHeight;
    (this.#part(".partial:not(:empty)") ?? this.#part(".passage:last-child .text"))?.scrollIntoView({ block: "nearest" });
  }

  add(passages) {
    this.record.passages.push(...passages);
    this.#show(passages);
    this.save();
  }

  setAudio(audio, isNew = true) {
    this.audio = audio;
    URL.revokeObjectURL(this.player.src);
    if (this.record.passages.length) this.player.src = URL.createObjectURL(audio);
    if (isNew) this.#store("audio", audio);
  }

  save() {
    this.#store("records", this.record);
    if (cards.all.includes(this)) tabs.postMessage({ id: this.record.id, record: this.record });
  }

  // Takes over the record that another tab has saved. No record means that the card was deleted there.
  async adopt(record) {
    if (!record) return this.#remove();
    if (!this.record.isDone && !record.isDone) return;
    if (!this.record.isDone) this.onCancel?.();
    const isLonger = record.passages.length > this.record.passages.length;
    this.record = record;
    for (const selector of [".names", ".passages"]) this.#part(selector).replaceChildren();
    this.#show(record.passages);
    this.tell("");
    if (isLonger) this.setAudio((await storage.audioOf(record.id)) ?? new Blob(), false);
  }

  #store(name, value) {
    if (!cards.all.includes(this)) return;
    storage.put(name, this.record.id, value).catch(() => {
      document.getElementById("status").textContent = `This browser has no room to keep ${this.record.name}. Download your work before you leave.`;
    });
  }

  #delete() {
    const { name, id, isLive, passages } = this.record;
    const isOnlyCopy = passages.some((passage) => isLive || passage.isChecked);
    if (isOnlyCopy && !confirm(`Delete ${name} and its transcript for good?`)) return;
    this.#remove();
    storage.remove(id);
    tabs.postMessage({ id });
    document.getElementById("file").focus();
  }

  #remove() {
    cards.all = cards.all.filter((card) => card !== this);
    this.onCancel?.();
    URL.revokeObjectURL(this.player.src);
    this.element.remove();
    announce();
  }

  // Shows an error. One caused by an unreachable server or a wrong key is cleared once that is fixed.
  fail(error) {
    this.tell(error.message, { isError: true });
    const clear = () => this.#part(".message").textContent === error.message && this.tell("");
    if (error instanceof Hindrance) changes.addEventListener("ready", clear, { once: true });
  }

  async #download(kind) {
    try {
      if (kind === "copy") await navigator.clipboard.writeText(asText(this.record));
      else offer(`${this.record.name.replace(/\.\w{1,5}$/, "")}.${kind}`, await contentOf(kind, this.record, this.audio));
      this.tell({ copy: "Copied.", tar: "That file holds the checked passages. Give it to harken train as --train." }[kind] ?? "");
    } catch (error) {
      this.fail(kind === "copy" ? new Error("This browser does not let the page copy. Download the text.") : error);
    }
  }

  #show(passages) {
    for (const passage of passages) {
      this.#addNameField(passage.speaker);
      this.#part(".passages").append(this.#passageElement(passage));
    }
  }

  #addNameField(speaker) {
    const fields = this.#part(".names");
    if ([...fields.querySelectorAll("input")].some((field) => field.name === speaker)) return;
    const field = make("input", { name: speaker, value: this.record.names[speaker] ?? speaker, placeholder: "Name", maxLength: 100, dir: "auto" });
    field.oninput = () => {
      this.record.names[speaker] = field.value;
      for (const label of this.element.querySelectorAll(".speaker")) if (label.dataset.speaker === speaker) label.textContent = field.value;
      this.save();
    };
    fields.appendChild(make("label", { textContent: `${speaker || "Speaker"} ` })).append(field);
  }

  #passageElement(passage) {
    const element = fromTemplate("passage");
    const [play, speaker, revert, checkbox, text] = [".play", ".speaker", ".revert", "input", ".text"].map((each) => element.querySelector(each));
    let shown = passage.words, wasChecked = passage.isChecked && !passage.heard;
    // Each edit is timed against the model's own words, so that no time is ever lost.
    const correct = (typed) => {
      const heard = passage.heard ?? passage.words, words = retimed({ ...passage, words: heard }, typed);
      const isChanged = textOf(words) !== textOf(heard);
      Object.assign(passage, { words: isChanged ? words : heard, heard: isChanged ? heard : undefined, isChecked: isChanged || wasChecked });
      checkbox.checked = passage.isChecked;
      revert.hidden = !isChanged;
      this.save();
    };
    const write = () => this.#writeWords(text, { ...passage, words: (shown = passage.words) });
    revert.hidden = !passage.heard;
    revert.onclick = () => {
      correct(textOf(passage.heard));
      write();
      text.focus();
    };
    Object.assign(play, { textContent: `▶ ${clock(passage.start)}`, ariaLabel: `Play from ${clock(passage.start)}` });
    play.onclick = () => (this.player.paused || !element.querySelector(".lit") ? this.#playFrom(passage.start) : this.player.pause());
    speaker.dataset.speaker = passage.speaker;
    speaker.textContent = this.record.names[passage.speaker] ?? passage.speaker;
    checkbox.checked = passage.isChecked;
    checkbox.onchange = () => {
      passage.isChecked = checkbox.checked;
      wasChecked = checkbox.checked && !passage.heard;
      write();
      this.save();
    };
    text.ariaLabel = `The words from ${clock(passage.start)}`;
    text.onclick = ({ target }) => {
      if (this.#timeOf.has(target) && this.player.src) this.player.currentTime = this.#timeOf.get(target).start;
    };
    text.onkeydown = (event) => {
      if (event.key !== "Enter" || event.isComposing) return;
      event.preventDefault();
      const time = this.player.currentTime;
      if (this.player.paused) this.#playFrom(passage.start <= time && time < passage.end - 0.3 ? time : passage.start);
      else this.player.pause();
    };
    text.oninput = () => correct(text.textContent);
    text.onblur = () => (shown !== passage.words || text.textContent !== textOf(shown)) && write();
    write();
    return element;
  }

  #writeWords(text, { words, isChecked }) {
    text.dir = directionOf(textOf(words));
    text.replaceChildren();
    words.forEach((word, index) => {
      const span = make("span", { textContent: word.text, className: !isChecked && word.confidence < DOUBTFUL_BELOW ? "doubtful" : "" });
      this.#timeOf.set(span, word);
      text.append(spaceBetween(words[index - 1], word), span);
    });
  }

  #playFrom(seconds) {
    this.player.currentTime = seconds;
    this.player.play().catch(() => {});
  }

  // Highlights the word that is being played.
  #follow() {
    const time = this.player.currentTime + 0.001, list = this.#part(".passages");
    const passage = list.children[this.record.passages.findLastIndex((each) => each.start <= time)];
    const spans = [...(passage?.querySelectorAll(".text span") ?? [])];
    const now = spans.findLast((span) => this.#timeOf.get(span)?.start <= time) ?? spans[0], last = this.#part(".lit");
    if (now !== last) {
      last?.classList.remove("lit");
      now?.classList.add("lit");
      if (!this.player.paused && !document.activeElement.isContentEditable) now?.scrollIntoView({ block: "nearest" });
    }
    cancelAnimationFrame(this.frame);
    if (!this.player.paused) this.frame = requestAnimationFrame(() => this.#follow());
  }
}
