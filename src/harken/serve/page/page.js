// Transcripts and file names reach the page only through textContent.
const [key, file, speak, status, words, partial] =
  ["key", "file", "speak", "status", "words", "partial"].map((id) => document.getElementById(id));
let stopSpeaking = null;

function tell(message, isError = false) {
  status.textContent = message;
  status.className = isError ? "error" : "";
}

function add(tag, text) {
  words.appendChild(document.createElement(tag)).textContent = text;
}

async function upload(recordings) {
  for (const recording of recordings) {
    tell(`Transcribing ${recording.name}…`);
    const body = new FormData();
    body.append("file", recording);
    try {
      const headers = key.value ? { Authorization: `Bearer ${key.value}` } : {};
      const answer = await (await fetch("v1/audio/transcriptions", { method: "POST", body, headers })).json();
      if (answer.error) return tell(`${recording.name}: ${answer.error.message}`, true);
      add("h2", recording.name);
      add("p", answer.text || "(no words)");
      tell("");
    } catch {
      return tell(`${recording.name}: the server did not answer. The file may be too large.`, true);
    }
  }
}

async function listen() {
  const audio = { echoCancellation: false, noiseSuppression: false, autoGainControl: false };
  const microphone = await navigator.mediaDevices.getUserMedia({ audio });
  const context = new AudioContext();
  await context.audioWorklet.addModule("microphone.js");
  const node = new AudioWorkletNode(context, "microphone", { channelCount: 1, channelCountMode: "explicit" });
  const address = new URL(`v1/stream?sample_rate=${context.sampleRate}`, location.href.replace(/^http/, "ws"));
  const hex = Array.from(new TextEncoder().encode(key.value), (byte) => byte.toString(16).padStart(2, "0"));
  const socket = new WebSocket(address, key.value ? ["harken", `key.${hex.join("")}`] : ["harken"]);
  node.port.onmessage = ({ data }) => socket.readyState === WebSocket.OPEN && socket.send(data);
  socket.onopen = () => {
    context.createMediaStreamSource(microphone).connect(node).connect(context.destination);
    stopSpeaking = () => {
      node.port.postMessage("end");
      node.port.onmessage = ({ data }) => {
        socket.send(data);
        if (data === "end") node.port.onmessage = null;
      };
    };
    setButton("Stop", true);
    add("h2", "Microphone");
    tell("Listening…");
  };
  socket.onmessage = ({ data }) => {
    const { type, text, message } = JSON.parse(data);
    if (type === "error") return tell(message, true);
    partial.textContent = type === "partial" ? text : "";
    if (type === "final" && text) add("p", text);
  };
  socket.onclose = ({ code }) => {
    microphone.getTracks().forEach((track) => track.stop());
    context.close();
    stopSpeaking = null;
    setButton("Speak", false);
    if (code === 1000) tell("");
    else if (!status.className) tell("The stream was refused or lost. Check the key, or try again.", true);
  };
}

function setButton(label, isLive) {
  Object.assign(speak, { textContent: label, className: isLive ? "live" : "", disabled: false });
}

speak.onclick = () => {
  speak.disabled = true;
  if (stopSpeaking) return stopSpeaking();
  tell("");
  listen().catch((error) => {
    setButton("Speak", false);
    tell(`The microphone cannot be used: ${error.message}`, true);
  });
};
file.onchange = () => {
  upload([...file.files]);
  file.value = "";
};
document.ondragover = document.ondragleave = document.ondrop = (event) => {
  event.preventDefault();
  document.body.classList.toggle("dragging", event.type === "dragover");
  if (event.type === "drop") upload([...event.dataTransfer.files]);
};

const health = await (await fetch("health")).json();
document.getElementById("key-row").hidden = !health.needs_key;
if (!navigator.mediaDevices) tell("A browser lends its microphone only to localhost or over HTTPS.");
else speak.disabled = false;
