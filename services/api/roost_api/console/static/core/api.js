// Calls the api with the session's token.

const TIMEOUT_MS = 90_000;
const SILENCE_MS = 45_000; // Three heartbeats.
const MAX_RETRY_MS = 5000;

export const credentials = { token: null, onRefused: () => {} };

export class ApiError extends Error {
  constructor(status, code, detail) {
    super(detail);
    this.status = status;
    this.code = code;
  }

  get isPassing() {
    return this.status === 0 || this.status >= 500;
  }
}

/** As JSON.parse, but an integer that a double would round keeps its digits. */
export function parseJson(text) {
  if (!JSON.rawJSON || !/(^|[:,[])\s*-?\d{16}/.test(text)) return JSON.parse(text);
  return JSON.parse(text, (_, value, { source }) =>
    typeof value === "number" && Math.abs(value) > Number.MAX_SAFE_INTEGER ? JSON.rawJSON(source) : value,
  );
}

async function request(method, url, { body, signal, token = credentials.token }) {
  const headers = { Authorization: `Bearer ${token}`, ...(body && { "Content-Type": "application/json" }) };
  const options = { method, headers, body: JSON.stringify(body), signal, cache: "no-store", credentials: "omit" };
  const response = await fetch(url, options).catch(unreachable);
  if (response.ok) return response;
  const problem = await response.json().catch(() => ({}));
  if (response.status === 401 && token === credentials.token) credentials.onRefused();
  throw new ApiError(response.status, problem.code, problem.detail ?? `the api answered ${response.status}`);
}

function unreachable() {
  throw new ApiError(0, "unreachable", "the api does not answer; check that it runs");
}

export async function call(method, url, options = {}) {
  const signal = AbortSignal.any([AbortSignal.timeout(TIMEOUT_MS), options.signal].filter(Boolean));
  const response = await request(method, url, { ...options, signal });
  return parseJson(await response.text().catch(unreachable));
}

/**
 * Reads a stream of text, and opens it again when it breaks. It is closed while the tab is hidden, because a browser
 * has only six connections to a server. Returns a function that stops it.
 */
export function follow(url, { onOpen, onText, onError, onEnd, hasHeartbeat = false }) {
  let attempt, timer;
  let failures = 0;

  function expectMore() {
    clearTimeout(timer);
    if (hasHeartbeat) timer = setTimeout(() => retry(new ApiError(0, "silent", "the api has gone silent")), SILENCE_MS);
  }

  function retry(error) {
    close();
    onError?.(error);
    if (error.isPassing !== false) timer = setTimeout(open, Math.min(250 * 2 ** failures++, MAX_RETRY_MS));
  }

  function close() {
    clearTimeout(timer);
    attempt?.abort();
  }

  async function open() {
    close();
    if (document.hidden) return;
    const { signal } = (attempt = new AbortController());
    try {
      expectMore();
      const response = await request("GET", url, { signal });
      const reader = response.body.pipeThrough(new TextDecoderStream()).getReader();
      onOpen?.();
      for (let piece; !(piece = await reader.read().catch(unreachable)).done;) {
        failures = 0;
        expectMore();
        onText(piece.value);
      }
      if (!onEnd) unreachable();
      stop();
      onEnd();
    } catch (error) {
      if (!signal.aborted) retry(error);
    }
  }

  function stop() {
    close();
    document.removeEventListener("visibilitychange", open);
  }

  document.addEventListener("visibilitychange", open);
  open();
  return stop;
}

/** Follows a stream that has a JSON document on each line. */
export function followDocuments(url, { onOpen, onDocument, onError }) {
  let rest = "";
  return follow(url, {
    hasHeartbeat: true,
    onError,
    onOpen() {
      rest = "";
      onOpen?.();
    },
    onText(text) {
      const lines = (rest + text).split("\n");
      rest = lines.pop();
      for (const line of lines) if (line) onDocument(JSON.parse(line));
    },
  });
}
