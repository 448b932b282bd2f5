// A card's record as text, subtitles, JSON and training data.
import { call } from "./server.js";
import { textOf } from "./words.js";

const TRAINING_RATE = 16000;
const bytesOf = (text) => new TextEncoder().encode(text);
const nameOf = (record, passage) => (record.names[passage.speaker] ?? passage.speaker).trim();
const wordsOf = (record) => record.passages.flatMap((passage) =>
  passage.words.map((word) => ({ ...word, speaker: nameOf(record, passage) })));

export function asText(record) {
  let last = "";
  return record.passages.filter((passage) => passage.words.length).map((passage) => {
    const name = nameOf(record, passage), label = name === last ? "" : `${name || "Someone"}: `;
    last = name;
    return `${label}${textOf(passage.words)}\n`;
  }).join("");
}

export async function contentOf(kind, record, audio) {
  if (kind === "txt") return asText(record);
  if (kind === "tar") return trainingData([{ record, audio }]);
  const words = wordsOf(record);
  if (kind !== "json") return (await call("v1/subtitles", { method: "POST", body: JSON.stringify({ format: kind, words }) })).blob();
  const segments = record.passages.map((passage) => ({ text: textOf(passage.words), start: passage.start, end: passage.end, speaker: nameOf(record, passage), checked: passage.isChecked }));
  return JSON.stringify({ file: record.name, text: textOf(words), words, segments });
}

export function offer(name, content) {
  const href = URL.createObjectURL(new Blob([content], { type: "application/octet-stream" }));
  Object.assign(document.createElement("a"), { href, download: name }).click();
  setTimeout(() => URL.revokeObjectURL(href), 60_000);
}

// Builds a tar shard of the checked passages. No member's name contains text from the user.
export async function trainingData(cards, onSkipped) {
  const members = [];
  let lastError = null;
  for (const { record, audio } of cards) {
    const passages = record.passages.filter((passage) => passage.isChecked && passage.words.length);
    const buffer = passages.length && await decoded(record, audio).catch((error) => {
      onSkipped?.(error);
      lastError = error;
    });
    for (const passage of buffer ? passages : []) {
      const id = `${record.id}-${Math.round(1000 * passage.start)}`, name = record.names[passage.speaker]?.trim();
      // "Speaker 1" is another person in each recording.
      const metadata = { speaker: name || `${record.id} ${passage.speaker}`.trim(), recording: record.name, offset: passage.start };
      members.push(...member(`${id}.wav`, clipOf(buffer, passage)), ...member(`${id}.txt`, bytesOf(textOf(passage.words))));
      members.push(...member(`${id}.json`, bytesOf(JSON.stringify(metadata))));
    }
  }
  if (!members.length) throw lastError ?? new Error("No passage is checked yet. Correct some, or tick those that are right.");
  return new Blob([...members, new Uint8Array(1024)]);
}

async function decoded(record, audio) {
  try {
    return await new OfflineAudioContext(1, 1, TRAINING_RATE).decodeAudioData(await audio.arrayBuffer());
  } catch {
    throw new Error(`This browser cannot cut ${record.name}. Download its text, and give both files to harken segment.`);
  }
}

function clipOf(buffer, { start, end }) {
  const channels = Array.from({ length: buffer.numberOfChannels }, (_, number) =>
    buffer.getChannelData(number).subarray(Math.round(start * TRAINING_RATE), Math.round(end * TRAINING_RATE)));
  const mean = (_, index) => channels.reduce((sum, channel) => sum + channel[index], 0) / channels.length;
  return wav([Int16Array.from(channels[0].map(mean), (value) => 32767 * Math.max(-1, Math.min(1, value)))], TRAINING_RATE);
}

// Builds a WAV file from parts of mono 16-bit samples, each an Int16Array or a Blob.
export function wav(parts, rate) {
  const samples = new Blob(parts), numbers = (...values) => Uint32Array.from(values);
  const format = [numbers(16), Uint16Array.of(1, 1), numbers(rate, 2 * rate), Uint16Array.of(2, 16)];
  return new Blob(["RIFF", numbers(36 + samples.size), "WAVEfmt ", ...format, "data", numbers(samples.size), samples], { type: "audio/wav" });
}

function member(name, content) {
  const header = new Uint8Array(512), size = content.size ?? content.length;
  const octal = (value, digits) => value.toString(8).padStart(digits, "0");
  const fields = { 0: name, 100: "0000644", 108: octal(0, 7), 116: octal(0, 7), 124: octal(size, 11), 136: octal(Math.floor(Date.now() / 1000), 11), 148: " ".repeat(8), 156: "0", 257: "ustar", 263: "00" };
  for (const [offset, text] of Object.entries(fields)) header.set(bytesOf(text), Number(offset));
  header.set(bytesOf(`${octal(header.reduce((sum, byte) => sum + byte), 6)}\0`), 148);
  return [header, content, new Uint8Array(-size & 511)];
}
