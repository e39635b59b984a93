// The worker's API. Every error that leaves here is a sentence for the operator.
import { hasEdits } from "./edits.js";
import { inHerWords } from "./wording.js";

const READ_SECONDS = 45;
const LOOK_MS = 1000;
const NOT_KNOWN = "It is not known whether this was done. Look at what it was to change before you try again.";

export class Refusal extends Error {
  /** `status` is 0 if the worker gave no answer. */
  constructor(text, status) {
    super(text);
    this.status = status;
  }
}

export const sleep = (ms) => new Promise((done) => setTimeout(done, ms));

export function query(fields) {
  const text = new URLSearchParams(Object.entries(fields).filter(([, value]) => value || value === 0)).toString();
  return text && `?${text}`;
}

/** A tag for paths: path`flows/${name}`. */
export const path = (words, ...names) => String.raw({ raw: words }, ...names.map(encodeURIComponent));

/** Beside this page, so that a proxy may add a prefix. */
const beside = (name) => new URL(name, location.origin + location.pathname);

function unexplained(status) {
  if ([400, 414, 431].includes(status)) return new Refusal("That is too long to ask for. Try a part of it.", status);
  return new Refusal(`The worker does not answer: a proxy in front of it says ${status}.`, 0);
}

async function call(name, { headers, ...options }) {
  let response, body;
  try {
    response = await fetch(beside(name), { ...options, headers: { "X-Requested-With": "metroline", ...headers } });
    body = response.headers.get("Content-Type")?.includes("json") && (await response.json());
  } catch {
    throw new Refusal("The worker does not answer.", 0);
  }
  if (response.status === 401) {
    if (hasEdits()) throw new Refusal("Your session has ended. To keep what you have typed, log in again in another tab, and go on here.", 401);
    location.assign(beside(`login${query({ next: location.hash })}`));
    throw new Refusal("Please log in again.", 401);
  }
  if (!body) throw unexplained(response.status);
  if (!response.ok && !body.detail) throw unexplained(response.status);
  if (!response.ok) throw Object.assign(new Refusal(inHerWords(body.detail), response.status), { hasEnded: response.headers.has("Metroline-Action") });
  return { body, isUnderWay: response.status === 202 };
}

const read = (name, seconds = READ_SECONDS) => call(`api/${name}`, { signal: AbortSignal.timeout(seconds * 1000) });

const write = (name, body, headers = {}) =>
  call(name, { method: "POST", headers: { "Content-Type": "application/json", ...headers }, body: JSON.stringify(body) });

export const get = async (name, fields = {}, seconds = undefined) => (await read(name + query(fields), seconds)).body;

/** For a POST that changes nothing. */
export const post = async (name, body) => (await write(`api/${name}`, body)).body;

/** What an action would do. */
export const preview = (name, body) => post(name, { ...body, "dry-run": true });

/** Ends only when the action has, however long Kafka or the worker is away meanwhile. */
export async function act(name, body) {
  let reply = await write(`api/${name}`, body, { Prefer: "respond-async" }).catch((error) => {
    throw error.status ? error : new Refusal(`${error.message} ${NOT_KNOWN}`, 0);
  });
  while (reply.isUnderWay) {
    await sleep(LOOK_MS);
    reply = await read(`actions/${reply.body.action}`).catch((error) => {
      if (error.status === 401) throw new Refusal(`${error.message} ${NOT_KNOWN}`, 401);
      if (error.hasEnded || error.status === 404) throw error;
      return reply;
    });
  }
  return reply.body;
}

export async function logOut() {
  const headers = { "X-Requested-With": "metroline", "Content-Type": "application/json" };
  const reply = await fetch(beside("logout"), { method: "POST", headers, body: "{}" }).catch(() => null);
  if (!reply?.ok && reply?.status !== 401) throw new Refusal("The worker does not answer, so you are still logged in.", 0);
  location.assign(beside("login"));
}
