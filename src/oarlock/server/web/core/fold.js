// The fold from events to what a conversation shows. It passes the same test vectors as the runtime's own.

/**
 * `revision` rises with every change, so that a view draws only what has changed.
 * @typedef {{seq: number, ts: number, run: string, revision: number}} Place
 * @typedef {Place & {kind: "user", event: Api<"UserMessage">}} Said
 * @typedef {Place & {kind: "reply", text: string, thinking: string, since: number, joins: boolean,
 *   event: Api<"AssistantMessage"> | null}} Reply it has no `event` while it streams, and `joins` an unfinished step
 * @typedef {Place & {kind: "call", call: Api<"ToolCallBlock">, started: Api<"ToolStarted"> | null, output: string,
 *   result: Api<"ToolResult"> | null, child: Transcript | null}} Call
 * @typedef {Place & {kind: "child", child: Transcript}} Child
 * @typedef {Place & {kind: "request", request: Api<"Request">, closed: Api<"RequestClosed"> | null}} Asked
 * @typedef {Place & {kind: "note", event: LogEvent}} Note
 * @typedef {Said | Reply | Call | Child | Asked | Note} Item
 */

/** @param {Block[]} content @param {"text" | "thinking"} type */
export const textOf = (content, type = "text") =>
  content.map((block) => (block.type === type ? block.text : "")).join("");

class Run {
  /** @param {Api<"RunStarted"> | null} started */
  constructor(started) {
    this.started = started;
    this.id = started?.run_id ?? "";
    /** Set while it is parked, and once it ends. @type {Api<"Result"> | null} */
    this.result = null;
    this.queued = started?.queued ?? false;
    this.stopping = false;
    /** These cover its children. */
    this.usage = { input_tokens: 0, output_tokens: 0 };
    /** @type {number | null} */
    this.nanodollars = 0;
    /** @type {Api<"Steered">[]} */
    this.steering = [];
    /** The latest of each node of a graph. @type {Map<string, Api<"NodeChanged">>} */
    this.nodes = new Map();
    /** By the call that started each. @type {Map<string, Transcript>} */
    this.children = new Map();
  }

  get status() {
    return this.result?.status ?? (this.queued ? "queued" : "running");
  }

  get unfinished() {
    return this.id !== "" && (this.result === null || this.result.status === "waiting");
  }

  get cost() {
    return this.nanodollars === null ? null : this.nanodollars / 1e9;
  }
}

export class Transcript {
  /** @type {Item[]} */
  items = [];
  seq = 0;
  ts = 0;
  sessionId = "";
  /** @type {Api<"Setup"> | null} */
  setup = null;
  model = "";
  sealed = false;
  run = new Run(null);
  /** @type {Api<"Queued">[]} */
  queue = [];
  /** Its own and its children's. @type {Map<string, Asked>} */
  open = new Map();
  /** The calls that have no result yet. @type {Map<string, Call>} */
  #calls = new Map();
  /** @type {Reply | null} */
  #streaming = null;
  /** When the model could last have been called. */
  #since = 0;
  /** @type {Map<string, Transcript>} */
  #family = new Map();
  /** Where its parent shows it. @type {Call | Child | null} */
  #holder = null;

  /** @param {Transcript | null} parent @param {string} agent */
  constructor(parent = null, agent = "") {
    this.parent = parent;
    this.agent = agent;
  }

  /** This one, then each above it. */
  *lineage() {
    for (let log = /** @type {Transcript | null} */ (this); log; log = log.parent) yield log;
  }

  /** An event of an unknown type changes nothing. @param {LogEvent} event @returns {void} */
  apply(event) {
    this.seq = event.seq;
    this.ts = event.ts;
    this.sessionId ||= event.session_id;
    switch (event.type) {
      case "text_delta":
        this.#reply(event).text += event.text;
        break;
      case "thinking_delta":
        this.#reply(event).thinking += event.text;
        break;
      case "assistant":
        return this.#replied(event);
      case "tool_started":
      case "tool_output":
      case "tool_result":
        return this.#called(event);
      case "child":
        return this.#child(event).apply(event.event);
      case "user":
        if (event.source === "steer") this.run.steering.shift();
        this.#since = event.ts;
        this.items.push({ ...placeOf(event), kind: "user", event });
        break;
      case "run_started":
        this.run = new Run(event);
        this.queue = this.queue.filter((queued) => queued.next_run_id !== event.run_id);
        this.#family = new Map();
        this.#since = event.ts;
        break;
      case "run_resumed":
        this.run.result = null;
        this.run.queued = event.queued;
        this.#since = event.ts;
        if (event.recovered) this.#note(event);
        break;
      case "configured":
        this.setup = event.setup;
        break;
      case "prefix_set":
        this.model = event.model;
        break;
      case "request_opened":
        return this.#opened(event);
      case "request_closed":
        return this.#closed(event);
      case "spent":
        return this.#charge(event);
      case "steered":
        this.run.steering.push(event);
        break;
      case "queued":
        this.queue.push(event);
        break;
      case "cancel_requested":
        this.run.stopping = true;
        break;
      case "node":
        this.run.nodes.set(event.node, event);
        if (event.status !== "started" && event.status !== "done") this.#note(event);
        break;
      case "rewound":
        this.items = this.items.filter((item) => item.seq <= event.to);
        return this.#note(event);
      case "imported":
        this.sealed = !event.trusted;
        return this.#note(event);
      case "step_retried":
        this.#withdraw();
        return this.#note(event);
      case "result":
        this.#withdraw();
        this.run.result = event;
        if (event.status !== "waiting") this.#note(event);
        break;
      case "notice":
      case "compacted":
      case "forked":
        return this.#note(event);
    }
  }

  /** @param {LogEvent} event */
  #note(event) {
    this.items.push({ ...placeOf(event), kind: "note", event });
  }

  /** @param {LogEvent} event */
  #reply(event) {
    if (!this.#streaming) {
      const empty = { text: "", thinking: "", since: this.#since, joins: false, event: null };
      this.#streaming = { ...placeOf(event), kind: "reply", ...empty };
      this.items.push(this.#streaming);
    }
    this.#streaming.revision++;
    return this.#streaming;
  }

  #withdraw() {
    if (this.#streaming) this.items.splice(this.items.lastIndexOf(this.#streaming), 1);
    this.#streaming = null;
  }

  /** @param {Api<"AssistantMessage">} event */
  #replied(event) {
    const said = { text: textOf(event.content), thinking: textOf(event.content, "thinking") };
    Object.assign(this.#reply(event), said, { event, seq: event.seq, ts: event.ts, joins: this.#calls.size > 0 });
    this.#streaming = null;
    this.#since = event.ts;
    for (const call of event.content) {
      if (call.type !== "tool_call") continue;
      /** @type {Call} */
      const item = { ...placeOf(event), kind: "call", call, started: null, output: "", result: null, child: null };
      this.#calls.set(call.id, item);
      this.items.push(item);
    }
    this.#charge(event);
  }

  /** @param {Api<"ToolStarted" | "ToolOutput" | "ToolResult">} event */
  #called(event) {
    const item = this.#calls.get(event.call_id);
    if (!item) return;
    item.revision++;
    if (event.type === "tool_started") Object.assign(item, { started: event, output: "" });
    else if (event.type === "tool_output") item.output += event.text;
    else {
      Object.assign(item, { result: event, output: "" });
      this.#calls.delete(event.call_id);
      this.#since = event.ts;
    }
  }

  /** @param {Api<"AssistantMessage" | "Spent">} event */
  #charge({ usage, cost_usd }) {
    for (const { run } of this.lineage()) {
      run.usage.input_tokens += usage.input_tokens;
      run.usage.output_tokens += usage.output_tokens;
      const known = run.nanodollars !== null && cost_usd !== null;
      run.nanodollars = known ? Number(run.nanodollars) + Math.round(cost_usd * 1e9) : null;
    }
  }

  /** @param {Api<"ChildEvent">} event */
  #child(event) {
    let child = this.#family.get(event.event.session_id);
    if (!child) {
      const parent = this.#family.get(event.parent_id) ?? this;
      child = new Transcript(parent, event.agent);
      this.#family.set(event.event.session_id, child);
      parent.run.children.set(event.call_id, child);
      // A fork keeps a child's edits, for a rewind, and nothing of it to show.
      if (event.event.type !== "tool_result") {
        child.#holder = parent.#calls.get(event.call_id) ?? { ...placeOf(event), kind: "child", child };
        child.#holder.child = child;
        if (child.#holder.kind === "child") parent.items.push(child.#holder);
      }
    }
    child.#touch();
    return child;
  }

  #touch() {
    for (const log of this.lineage()) if (log.#holder) log.#holder.revision++;
  }

  /** A child's request is shown in the root, where it cannot be folded away. @param {Api<"RequestOpened">} event */
  #opened(event) {
    const { request } = event;
    /** @type {Asked} */
    const item = { ...placeOf(event), kind: "request", request, closed: null };
    this.items.push(item);
    for (const log of this.#asker(request).lineage()) log.open.set(request.id, item);
  }

  /** @param {Api<"RequestClosed">} event */
  #closed(event) {
    const item = this.open.get(event.request_id);
    if (!item) return;
    item.closed = event;
    item.revision++;
    for (const log of this.#asker(item.request).lineage()) log.open.delete(event.request_id);
  }

  /** Its call is about to look different. @param {Api<"Request">} request */
  #asker(request) {
    const asker = this.#family.get(request.session_id) ?? this;
    const call = asker.#calls.get(request.call_id);
    if (call) call.revision++;
    asker.#touch();
    return asker;
  }
}

/** @param {LogEvent} event @returns {Place} */
const placeOf = (event) => ({ seq: event.seq, ts: event.ts, run: event.run_id, revision: 0 });
