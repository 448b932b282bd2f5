// The queue of files to upload, of which a few are sent at a time.
import { Card, newRecord } from "./card.js";
import { changes, Hindrance, transcribe } from "./server.js";
import { passagesOf } from "./words.js";

const MAX_CONCURRENT = 3;
const waiting = [];
let running = 0;

export function addFile(file, isFolder) {
  const card = new Card(newRecord(file.name)), fault = faultOf(file, isFolder);
  if (fault) return card.tell(fault, { isError: true });
  card.record.withSpeakers = document.getElementById("speakers").checked;
  card.save();
  card.setAudio(file);
  allowRetry(card);
  enqueue(card);
}

export function allowRetry(card) {
  card.onRetry = () => enqueue(card);
}

function faultOf(file, isFolder) {
  if (isFolder) return "This is a folder. Open it, and drop the recordings that are in it.";
  if (file.type.startsWith("image/")) return "This is a picture, not a recording.";
  if (/^text\/(plain|html|csv|markdown|vtt)|pdf$|json$/.test(file.type)) return "This is a document, not a recording.";
  return file.size ? "" : "This file is empty.";
}

function enqueue(card) {
  const stop = new AbortController();
  card.isHindered = false;
  card.onCancel = () => {
    stop.abort();
    card.showPartial("");
    card.tell("Cancelled.");
  };
  card.tell("Waiting…", { progress: true });
  waiting.push([card, stop.signal]);
  startNext();
}

async function startNext() {
  if (running >= MAX_CONCURRENT || !waiting.length) return;
  running++;
  await upload(...waiting.shift());
  running--;
  startNext();
}

async function upload(card, signal) {
  if (signal.aborted) return;
  try {
    card.tell("Sending…", { progress: true });
    const transcript = await transcribe(card.audio, card.record.withSpeakers, signal, ({ done, duration, text }) => {
      if (!text) return;
      card.tell("Transcribing…", { progress: duration ? done / duration : true });
      card.showPartial(`… ${text.slice(-160)}`);
    });
    // Keep a copy, which stays readable if the user moves the file.
    const audio = new Blob([await card.audio.arrayBuffer()], { type: card.audio.type });
    signal.throwIfAborted();
    card.record.isDone = true;
    card.add(passagesOf(transcript));
    card.setAudio(audio);
    card.tell(transcript.text ? "" : "No speech was found in this recording.");
  } catch (error) {
    if (signal.aborted) return;
    if (error.retrySeconds) {
      card.tell("The server is busy. Waiting…", { progress: true });
      await new Promise((resolve) => setTimeout(resolve, 1000 * error.retrySeconds));
      return upload(card, signal);
    }
    card.tell(error.message, { isError: true });
    card.isHindered = error instanceof Hindrance;
    card.record.fault = card.isHindered ? "" : error.message;
    card.save();
    if (card.isHindered) changes.addEventListener("ready", () => card.isHindered && card.element.isConnected && enqueue(card), { once: true });
  }
  card.showPartial("");
}
