// Live transcription from the microphone. Whatever ends a stream, the microphone is turned off and the words are kept.
import { Card, newRecord } from "./card.js";
import { wav } from "./downloads.js";
import { changes, checkAccess, Hindrance, keyBytes, stopped, whyLost } from "./server.js";
import { passagesOf } from "./words.js";

const [button, status] = ["speak", "status"].map((id) => document.getElementById(id));
const NORMAL_CLOSURE = 1000, SERVICE_RESTART = 1012;
let stop = null;
window.onbeforeunload = (event) => void (stop && event.preventDefault());

// The button is never disabled, which would take the keyboard's focus from it.
button.onclick = async () => {
  if (stop) return stop();
  stop = () => {};
  Object.assign(status, { textContent: "", className: "error" });
  try {
    await checkAccess();
    await withMicrophone(transcribeLive);
  } catch (error) {
    status.textContent = error.message;
    if (error instanceof Hindrance) changes.addEventListener("ready", () => (status.textContent = ""), { once: true });
  }
  Object.assign(button, { textContent: "Speak", className: "" });
  stop = null;
};

async function withMicrophone(use) {
  if (!navigator.mediaDevices) throw new Error("A browser lends its microphone only to localhost or over HTTPS.");
  const audio = { echoCancellation: false, noiseSuppression: false, autoGainControl: false };
  const microphone = await navigator.mediaDevices.getUserMedia({ audio }).catch((error) => {
    throw new Error(`The microphone cannot be used: ${error.message}`);
  });
  const context = new AudioContext(), turnOff = () => microphone.getTracks().forEach((track) => track.stop());
  try {
    await context.audioWorklet.addModule("microphone.js").catch(async () => Promise.reject(await whyLost()));
    const node = new AudioWorkletNode(context, "microphone", { channelCount: 1, channelCountMode: "explicit" });
    const start = () => context.createMediaStreamSource(microphone).connect(node).connect(context.destination);
    await use(node.port, context.sampleRate, start, turnOff);
  } finally {
    turnOff();
    context.close();
  }
}

async function transcribeLive(port, rate, start, turnOff) {
  const address = new URL(`v1/stream?sample_rate=${rate}`, location.href.replace(/^http/, "ws"));
  const hex = Array.from(keyBytes(), (byte) => byte.toString(16).padStart(2, "0")).join("");
  const socket = new WebSocket(address, hex ? ["harken", `key.${hex}`] : ["harken"]);
  if (!(await new Promise((resolve) => (socket.onopen = socket.onclose = () => resolve(socket.readyState === WebSocket.OPEN))))) throw await whyLost();

  const card = new Card({ ...newRecord(`Microphone ${new Date().toLocaleString()}`), isDone: true, isLive: true });
  const samples = [];
  let partial = "", errorMessage = "";
  const secondsSoFar = () => new Blob(samples).size / 2 / rate;
  const keep = (transcript) => {
    card.add(passagesOf(transcript));
    samples.splice(0, samples.length, new Blob(samples));
    card.setAudio(wav(samples, rate));
  };
  port.onmessage = ({ data }) => {
    if (socket.readyState === WebSocket.OPEN) socket.send(data);
    if (data === "end") port.onmessage = null;
    else samples.push(data);
  };
  socket.onmessage = ({ data }) => {
    const message = JSON.parse(data);
    if (message.type === "error") errorMessage = message.message;
    else partial = message.type === "partial" ? message.text : "";
    if (message.type === "final" && message.text) keep(message);
    card.showPartial(partial);
    card.scrollToEnd();
  };
  card.onCancel = stop = () => {
    port.postMessage("end");
    turnOff();
  };
  card.tell("Listening…", { progress: true });
  Object.assign(button, { textContent: "Stop", className: "live" });
  start();

  const { code } = await new Promise((resolve) => (socket.onclose = resolve));
  turnOff();
  port.onmessage = card.onCancel = null;
  const unfinished = { text: partial, start: card.record.passages.at(-1)?.end ?? 0, end: secondsSoFar() };
  keep({ segments: partial ? [unfinished] : [] });
  card.showPartial("");
  card.tell(card.record.passages.length ? "" : "No speech was heard.");
  if (code === SERVICE_RESTART) card.fail(stopped());
  else if (code !== NORMAL_CLOSURE) card.fail(errorMessage ? new Error(errorMessage) : await whyLost());
}
