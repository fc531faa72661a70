// Server-sent events over fetch, as EventSource cannot send the token.

import { ApiError, request } from "./api.js";

/** Three heartbeats. */
const SILENCE_MS = 45_000;
const FIRST_DELAY_MS = 250;
const LONGEST_DELAY_MS = 3000;

/**
 * Hands on each item once, across cuts, until the stream ends or the signal is aborted.
 * A hidden tab lets go of its stream: a browser has six connections to a server, for all of its tabs.
 * @param {string} to @param {number | null} since
 * @param {{signal: AbortSignal, items: (items: any[]) => void, connected?: (is: boolean) => void}} reader
 */
export async function stream(to, since, { signal, items, connected }) {
  let position = since;
  let delay = FIRST_DELAY_MS;
  while (!signal.aborted) {
    if (document.hidden) {
      await new Promise((shown) => document.addEventListener("visibilitychange", shown, { once: true, signal }));
      continue;
    }
    const attempt = new AbortController();
    const either = AbortSignal.any([signal, attempt.signal]);
    document.addEventListener("visibilitychange", () => attempt.abort(), { signal: either });
    try {
      const response = await request("GET", to, { query: { since: position }, signal: either });
      connected?.(true);
      for await (const frames of framesOf(response, () => attempt.abort())) {
        delay = FIRST_DELAY_MS;
        const data = frames.filter((frame) => frame.data && !frame.event).map((frame) => JSON.parse(frame.data));
        position = Number(frames.findLast((frame) => frame.id)?.id ?? position);
        if (data.length) items(data);
        const last = frames.find((frame) => frame.event);
        if (last?.event === "end") return;
        const problem = last && JSON.parse(last.data).error;
        if (problem) throw new ApiError(problem.code, problem.message);
      }
    } catch (error) {
      const passing = error instanceof ApiError ? ["offline", "unavailable", "store"].includes(error.code) : false;
      if (!(passing || either.aborted)) throw error;
    } finally {
      attempt.abort();
    }
    if (signal.aborted || document.hidden) continue;
    connected?.(false);
    await new Promise((done) => setTimeout(done, delay));
    delay = Math.min(2 * delay, LONGEST_DELAY_MS);
  }
}

/** The whole frames of each chunk. It ends when the connection does.
 * @param {Response} response @param {() => void} silent */
async function* framesOf(response, silent) {
  const reader = /** @type {ReadableStream} */ (response.body).pipeThrough(new TextDecoderStream()).getReader();
  let rest = "";
  while (true) {
    const timer = setTimeout(silent, SILENCE_MS);
    const chunk = await reader.read().catch(() => null);
    clearTimeout(timer);
    if (!chunk || chunk.done) return;
    const frames = (rest + chunk.value).split("\n\n");
    rest = frames.pop() ?? "";
    yield frames.map(fieldsOf);
  }
}

/** @param {string} frame @returns {Record<string, string>} */
function fieldsOf(frame) {
  const pairs = frame.split("\n").map((line) => [line.slice(0, line.indexOf(":")), line.slice(line.indexOf(":") + 2)]);
  return Object.fromEntries(pairs);
}
