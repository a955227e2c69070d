// Every request to the job. EventSource cannot send a token, so events are read from fetch.

const TOKEN = "tidemill.token";
const PATIENCE_MS = 6000; // The job itself waits 2 s for a worker that does not answer.
const RETRY_MS = 1000;

class Refusal extends Error {
  constructor(status, message) {
    super(message);
    this.status = status;
  }
}

const sleep = (milliseconds) => new Promise((resolve) => setTimeout(resolve, milliseconds));

/** Paths are relative, so the page also works under a proxy's prefix. */
async function request(path, signal) {
  const token = sessionStorage.getItem(TOKEN);
  const response = await fetch(`v1/${path}`, { signal, headers: token ? { Authorization: `Bearer ${token}` } : {} });
  if (response.ok) return response;
  const { error } = await response.json().catch(() => ({}));
  throw new Refusal(response.status, error ?? `The server answered ${response.status}.`);
}

const ask = async (path) => (await request(path, AbortSignal.timeout(PATIENCE_MS))).json();

/** Hands over each event's data until `signal` ends it. After a break it starts anew, with a snapshot. */
async function subscribe(path, signal, changed, failed) {
  while (!signal.aborted) {
    try {
      const reader = (await request(path, signal)).body.pipeThrough(new TextDecoderStream()).getReader();
      let unfinished = "";
      for (let part = await reader.read(); !part.done && !signal.aborted; part = await reader.read()) {
        const lines = part.value.split("\n");
        lines[0] = unfinished + lines[0];
        unfinished = lines.pop();
        for (const line of lines) if (line.startsWith("data: ")) changed(parseExactly(line.slice(6)));
      }
    } catch (error) {
      if (signal.aborted) return;
      failed(error instanceof Refusal ? error.message : "Reconnecting…");
      if (error.status === 400) return;
    }
    await sleep(RETRY_MS);
  }
}
