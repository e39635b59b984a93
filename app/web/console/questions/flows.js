// Before a flow is paused, resumed, unblocked or given old records again.
import { act, get, path, preview } from "../api.js";
import { clock, now, plural, zone } from "../format.js";
import { html } from "../html.js";
import { errorOf, facts, Field, Notice } from "../parts.js";
import { content } from "../payload.js";
import { ask, note, run } from "./ask.js";

function switched({ complete, reason, already }, name, text) {
  if (already) return { tone: "warn", text: `${already.by} had paused ${name} already, and that pause stays.${already.note ? ` Its note: ${already.note}` : ""}` };
  return complete ? text : { tone: "warn", text: reason };
}

const ATTEMPTS = {
  succeeded: (id) => `${id} has succeeded.`,
  failed: (id, { error }) => ({ tone: "bad", text: `${id} has failed again: ${error.message || error.type}` }),
  running: (id) => ({ tone: "warn", text: `The attempt of ${id} has not ended yet.` }),
  "not-tried": (id, { reason }) => ({ tone: "warn", text: `${id} was not tried. ${reason}` }),
};

export const pause = ({ name }) => ask(() => ({
  title: `Pause ${name}?`,
  content: html`<p>Running messages finish. No worker starts another, nor a retry or a replay, until someone resumes it.</p>${note()}`,
  verb: "Pause",
  doing: `Pausing ${name}`,
  act: async (fields) => switched(await act(path`flows/${name}/pause`, fields), name, `${name} is paused.`),
}));

export const resume = ({ name, lag }) => ask(() => ({
  title: `Resume ${name}?`,
  content: html`<p>It goes on where it stopped, ${plural(lag, "record")} behind. This also ends any outage of its services.</p>${note()}`,
  verb: "Resume",
  doing: `Resuming ${name}`,
  act: async (fields) => switched(await act(path`flows/${name}/resume`, fields), name, `${name} is resumed.`),
}));

const WHILE_PAUSED = {
  http: "Senders get 503, and must send again.",
  files: "Files stay in their folder.",
  mqtt: "The MQTT broker keeps the messages, up to its own limit. Beyond that they are lost.",
  opcua: "Readings that the server keeps no history of are lost, and a record says so.",
};

export const pauseSource = ({ name, kind }) => ask(() => ({
  title: `Pause ${name}?`,
  content: html`<p>${WHILE_PAUSED[kind]}</p>${note()}`,
  verb: "Pause",
  doing: `Pausing ${name}`,
  act: async (fields) => switched(await act(path`flows/${name}/pause`, fields), name, `${name} is paused.`),
}));

export const resumeSource = ({ name }) => ask(() => ({
  title: `Resume ${name}?`,
  content: note(),
  verb: "Resume",
  doing: `Resuming ${name}`,
  act: async (fields) => switched(await act(path`flows/${name}/resume`, fields), name, `${name} is resumed.`),
}));

export const tryNow = ({ name }, { partition, offset }) => run(`Trying ${name} again`, async () => {
  const reply = await act(path`flows/${name}/retry`, { partition, offset });
  return ATTEMPTS[reply.outcome](reply["message-id"], reply);
});

export const tryAll = ({ name, reason }) => ask(() => ({
  title: `Try all that waits in ${name} now?`,
  content: html`<p>Every waiting retry and held key is due at once. Each uses one of its attempts.</p>${note()}`,
  verb: "Try now",
  doing: `Making the retries of ${name} due`,
  async act({ note }) {
    await act(path`flows/${name}/retry`, { all: true, note });
    return reason ? { tone: "warn", text: `All that waits in ${name} is due, but nothing is tried yet. ${reason}` } : `All that waits in ${name} is due now.`;
  },
}));

/** `record` blocks a trigger, or holds a key. */
export const skip = ({ name }, { partition, offset, error, "message-id": id }) => ask(async () => {
  const whole = await get(path`flows/${name}/record`, { partition, offset }).catch((problem) => problem);
  return {
    title: `Skip ${id}?`,
    content: html`<p>It is kept as a dead letter of ${name}, and the records behind it overtake it. An attempt that is running ends first.</p>
      ${facts([["Error", error && errorOf(error, 1000)]])}
      ${whole instanceof Error ? html`<${Notice} tone="warn">The record cannot be shown. ${whole.message}<//>` : content(whole, `${name}-${partition}-${offset}`)}
      ${note()}`,
    verb: "Skip",
    danger: true,
    doing: `Skipping ${id}`,
    act: async ({ note }) => (await act(path`flows/${name}/skip`, { partition, offset, note }), `${id} was skipped, and is kept as a dead letter.`),
  };
});

const local = (time) => new Date(time - new Date(time).getTimezoneOffset() * 60_000).toISOString().slice(0, 19);

export const reprocess = ({ name, topic }) => ask(() => ({
  title: `Reprocess ${name}`,
  content: html`<p>The records of ${topic} from this time go to the flow again, beside its live traffic. They are counted first.</p>
    <${Field} label="From (${zone()})"><input name="since" type="datetime-local" step="1" required defaultValue=${local(now() - 3_600_000)} /><//>
    <${Field} label="Until (${zone()}), if not until now"><input name="until" type="datetime-local" step="1" /><//>
    <${Field} label="Only this key"><input name="key" autocomplete="off" /><//>
    <${Field} label="At most this many a second"><input name="rate" type="number" min="0.001" step="any" placeholder="no limit" /><//>
    <label class="check"><input type="checkbox" name="as-new" />
      <span>As new messages, so that Metro, the engine and services do not take them for repeats</span></label>`,
  verb: "Count",
  async next({ since, until, key, rate, "as-new": isNew }) {
    const route = path`flows/${name}/reprocess`;
    const body = { since: new Date(since), until: until ? new Date(until) : undefined, key: key || undefined, rate: Number(rate) || undefined, "as-new": Boolean(isNew) };
    const found = await preview(route, body);
    const leftOut = found["left-out"] ? `${plural(found["left-out"], "record")} that the flow has not finished yet` : "";
    if (found.count === 0) throw new Error(leftOut ? `That time has only ${leftOut}.` : `${topic} has no such records.`);
    const records = found.count == null ? "more records than can be counted quickly" : plural(found.count, "record");
    return {
      title: `Reprocess ${records}?`,
      content: html`${facts([["Flow", name], ["From", clock(body.since)], ["Until", clock(found.until)], ["Key", key], ["Left out", leftOut],
        ["Rate", rate ? `${rate} a second` : "no limit"], ["Ids", isNew ? "new ones" : "as they were, so they count as repeats"]])}${note()}`,
      verb: "Reprocess",
      danger: true,
      doing: `Starting to reprocess ${name}`,
      async act({ note }) {
        const reply = await act(route, { ...body, until: found.until, note });
        return reply.job ? "The job has started. Jobs shows how far it is." : { tone: "warn", text: "There are no such records any more." };
      },
    };
  },
}));

export const cancel = (job) => ask(() => ({
  title: `Cancel this ${job.kind === "replay" ? "replay" : "reprocessing"}?`,
  content: html`${facts([["Flow", job.flow], ["Started by", job.by], ["Since", clock(job.since)]])}
    <p>Running messages finish. ${job.kind === "replay" ? "Its other letters stay open." : "Its other records do not run."}</p>${note()}`,
  verb: "Stop the job",
  danger: true,
  doing: "Cancelling the job",
  act: async (fields) => (await act(path`jobs/${job.id}/cancel`, fields), "The job is cancelled."),
}));
