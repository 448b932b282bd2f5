// The entry point: accepts files, and restores the cards of earlier visits.
import { Card, cards } from "./card.js";
import { offer, trainingData } from "./downloads.js";
import "./live.js";
import { watch } from "./server.js";
import { stored } from "./storage.js";
import { addFile, allowRetry } from "./uploads.js";

const [picker, all, status] = ["file", "all", "status"].map((id) => document.getElementById(id));

picker.onchange = () => {
  [...picker.files].forEach((file) => addFile(file, false));
  picker.value = "";
};
document.ondragover = document.ondragleave = document.ondrop = (event) => {
  if (!event.dataTransfer.types.includes("Files")) return;
  event.preventDefault();
  document.body.classList.toggle("dragging", event.type === "dragover");
  for (const item of event.type === "drop" ? event.dataTransfer.items : []) {
    if (item.kind === "file") addFile(item.getAsFile(), item.webkitGetAsEntry()?.isDirectory);
  }
};
cards.addEventListener("change", () => (all.hidden = cards.all.filter((card) => card.record.passages.length).length < 2));
all.onclick = async () => {
  try {
    const errors = [];
    offer("training-data.tar", await trainingData(cards.all, (error) => errors.push(error.message)));
    Object.assign(status, { textContent: errors.join(" "), className: "error" });
  } catch (error) {
    Object.assign(status, { textContent: error.message, className: "error" });
  }
};

watch();
const earlier = await stored().catch(() => {
  status.textContent = "This browser keeps nothing for this page. Download your work before you leave.";
  return [];
});
for (const [record, audio] of earlier) {
  const card = new Card(record);
  if (audio) card.setAudio(audio, false);
  if (audio) allowRetry(card);
  if (!record.isDone) card.tell(record.fault || "This recording was not finished.", { isError: Boolean(record.fault) });
  else if (!record.passages.length) card.tell("No speech was found in this recording.");
}
