// Passes the microphone's samples to the page, as 16-bit integers, a tenth of a second at a time.
registerProcessor("microphone", class extends AudioWorkletProcessor {
  held = [];

  constructor() {
    super();
    this.port.onmessage = () => {
      this.flush();
      this.port.postMessage("end");
    };
  }

  flush() {
    this.port.postMessage(Int16Array.from(this.held, (value) => 32767 * Math.max(-1, Math.min(1, value))));
    this.held = [];
  }

  process([channels]) {
    this.held.push(...(channels[0] ?? []));
    if (this.held.length >= sampleRate / 10) this.flush();
    return true;
  }
});
