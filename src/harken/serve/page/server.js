// Requests to the server, and the check of whether it can be reached.
const [banner, keyRow, keyField] = ["connection", "key-row", "key"].map((id) => document.getElementById(id));
const UNREACHABLE = "The server cannot be reached.";
const LOST = `${UNREACHABLE} Your work is safe here, and this page keeps trying.`;
const health = {};
// Fires "ready" when the server has come back or the key has changed.
export const changes = new EventTarget();
keyField.onchange = () => changes.dispatchEvent(new Event("ready"));

// An error that goes away once the server is back or the key is right.
export class Hindrance extends Error {}

export const keyBytes = () => new TextEncoder().encode(keyField.value.trim());
const headers = () => (keyBytes().length ? { Authorization: `Bearer ${String.fromCharCode(...keyBytes())}` } : {});

export async function isReachable() {
  try {
    Object.assign(health, await (await fetch("health", { cache: "no-store", signal: AbortSignal.timeout(8000) })).json());
  } catch {
    stopped();
    return false;
  }
  keyRow.hidden = !health.needs_key;
  const wasLost = banner.textContent;
  banner.textContent = "";
  if (wasLost) changes.dispatchEvent(new Event("ready"));
  return true;
}

export async function watch() {
  setTimeout(watch, (await isReachable()) ? 5000 : 1000);
}

// A browser hides why an upload or a WebSocket was refused, so this asks first.
export async function checkAccess() {
  if (!(await isReachable())) throw new Hindrance(UNREACHABLE);
  await call("v1/models");
}

export async function call(path, options = {}) {
  let response;
  try {
    response = await fetch(path, { ...options, headers: headers() });
  } catch (error) {
    throw options.signal?.aborted ? error : await whyLost();
  }
  if (response.ok) return response;
  if (response.status === 401) {
    keyRow.hidden = false;
    throw new Hindrance(keyBytes().length ? "The API key is wrong. Correct it above." : "This server needs an API key. Enter it above.");
  }
  const body = await response.json().catch(() => null);
  const error = new Error(body?.error?.message ?? `The server answered with the status ${response.status}.`);
  throw Object.assign(error, { retrySeconds: Number(response.headers.get("Retry-After")) });
}

export function stopped() {
  banner.textContent ||= LOST;
  return new Hindrance(UNREACHABLE);
}

export async function whyLost() {
  return (await isReachable()) ? new Error("The server is busy, or the connection broke. Try again shortly.") : new Hindrance(UNREACHABLE);
}

// Returns the final transcript, and passes each event before it to `onProgress`.
export async function transcribe(audio, withSpeakers, signal, onProgress) {
  await checkAccess();
  if (audio.size > health.upload_mb * 1e6) throw new Error(`The file is over this server's limit of ${health.upload_mb} MB. Compress it, or cut it.`);
  const body = new FormData();
  body.append("response_format", withSpeakers ? "diarized_json" : "json");
  body.append("file", audio, "audio");
  const response = await call("v1/transcripts", { method: "POST", body, signal });
  const reader = response.body.pipeThrough(new TextDecoderStream()).getReader();
  for (let pending = ""; ; ) {
    const { value } = await reader.read().catch(() => ({}));
    signal.throwIfAborted();
    if (value === undefined) throw await whyLost();
    const events = (pending + value).split("\n\n");
    pending = events.pop();
    for (const event of events.map((each) => JSON.parse(each.slice("data: ".length)))) {
      if (event.error) throw event.error.type === "server_error" ? stopped() : new Error(event.error.message);
      if (event.type === "final") return event;
      onProgress(event);
    }
  }
}
