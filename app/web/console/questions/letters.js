// Before dead letters are replayed, discarded or reopened.
import { act, preview } from "../api.js";
import { editor } from "../editor.js";
import { plural } from "../format.js";
import { html, useRef, useState } from "../html.js";
import { Field, incomplete, Notice } from "../parts.js";
import { inHerWords } from "../wording.js";
import { ask, note } from "./ask.js";

const WORDS = {
  replay: ["Replay", "Replaying", "Each goes only to the flow that has its topic and group, with a full set of attempts."],
  discard: ["Discard", "Discarding", "They will not run again. For 30 days they stay listed as discarded, and can be reopened."],
  reopen: ["Reopen", "Reopening", "They are listed as open again. Nothing runs until you replay them."],
};

const letters = (count) => plural(count, "dead letter");

function outcome(reply, done, expected) {
  const text = `${done(reply.count)}.`;
  if (!reply.complete) return { tone: "warn", text: `${text} That may not be all. ${reply.reason}` };
  if (reply.count < expected)
    return { tone: "warn", text: `${text} Of the ${expected} that you confirmed, the rest had changed meanwhile. ${reply.refusal ?? ""}` };
  return text;
}

const into = (flows) => html`<${Field} label="Flow for letters that have none">
  <select name="into" required><option value="">Choose a flow</option>${flows.map(({ name }) => html`<option value=${name}>${name}</option>`)}</select><//>`;

const asNew = () => html`<label class="check"><input type="checkbox" name="as-new" />
  <span>As new messages, so that Metro, the engine and services do not take them for repeats</span></label>`;

function planInWords(plan) {
  const [repeated, taken] = [plan.repeated.join(", "), plan["taken-for-repeats"].join(", ")];
  return html`<li>${letters(plan.count)} of ${plan.flow}: the replay ${plan["goes-on-at"] ? `goes on at ${plan["goes-on-at"]}` : "has no step left"}${plan["left-out"] && `, without ${plan["left-out"]}`}.
    ${repeated && html`<div><strong>These may have had their effect, and would repeat it: ${repeated}.</strong></div>`}
    ${taken && html`<div>These run again with the same key, and pass for repeats: ${taken}.</div>`}</li>`;
}

const fromStep = (step, isNeeded) => html`<${Field} label="From this step, or “start”">
  <input name="from" defaultValue=${step} required=${isNeeded} autocomplete="off" placeholder=${isNeeded ? "" : "where it failed"} /><//>`;

const choiceOf = (fields) => ({ from: fields.from?.trim() || undefined, skip: fields.skip && true, "as-new": fields["as-new"] && true });

/** Where the replay begins, and what it would repeat. `body` names the letters, and each change of the choice is previewed. */
function Restart({ body, first, isMended }) {
  const [found, setFound] = useState(first);
  const latest = useRef();
  async function look({ target }) {
    const choice = choiceOf(Object.fromEntries(new FormData(target.form)));
    const asked = (latest.current = preview("dead-letters/replay", { ...body, ...choice, from: isMended ? body.from : choice.from }));
    setFound({ refusal: "Looking…" });
    const reply = await asked.catch((error) => ({ refusal: error.message }));
    if (latest.current === asked) setFound(reply);
  }
  return html`<div onInput=${look}>
    ${!isMended && fromStep(body.from)}
    <label class="check"><input type="checkbox" name="skip" /><span>Leave out the step that failed</span></label>${asNew()}
    <ul aria-label="What the replay does" aria-live="polite">${found.plans?.map(planInWords)}${found !== first && found.refusal && html`<li>${inHerWords(found.refusal)}</li>`}</ul>
  </div>`;
}

/** `which` is {ids} or {filter}, and `described` says that in words. Only the letters that were counted are changed. */
export function resolve(action, which, described, flows, onDone = () => {}) {
  const [name, [verb, doing, meaning]] = [`dead-letters/${action}`, WORDS[action]];
  async function question(flow, from) {
    const found = await preview(name, { ...which, into: flow, from });
    const chosen = html`<ul class="chosen" aria-label="Which letters">${described.map((words) => html`<li>${words}</li>`)}</ul>`;
    const refusal = found.refusal && html`<${Notice} tone="warn">${inHerWords(found.refusal)}<//>`;
    if (!found.count && found.refusal && !flow) {
      const remedy = found.refusal.includes("`into`") ? into(flows) : fromStep("", true);
      return { title: `Replay ${letters(found.refused)}?`, content: [chosen, refusal, remedy], verb: "Go on", next: (fields) => question(fields.into, choiceOf(fields).from) };
    }
    if (!found.count) {
      const why = html`<p>They have been resolved meanwhile${action === "replay" && ", or are queued for replay already"}.</p>`;
      return { title: `There is nothing to ${action}`, content: [chosen, incomplete(found) || refusal || why] };
    }
    return {
      title: `${verb} ${letters(found.count)}${flow ? ` into ${flow}` : ""}${from ? ` from ${from}` : ""}?`,
      content: html`${chosen}${incomplete(found)}${refusal}
        <p>${meaning}${which.filter && " Letters that arrive from now on are left alone."}</p>${note()}
        ${action === "replay" && found.count > 1 && html`
          <${Field} label="At most this many a second"><input name="rate" type="number" min="0.001" step="any" placeholder="no limit" /><//>`}
        ${action === "replay" && html`<${Restart} body=${{ ...found.selection, into: flow, from }} first=${found} />`}`,
      verb,
      danger: action === "discard",
      doing: `${doing} ${letters(found.count)}`,
      async act({ note, rate, ...fields }) {
        const reply = await act(name, { ...found.selection, note, into: flow, rate: rate ? Number(rate) : undefined, ...choiceOf(fields) });
        onDone();
        const done = { replay: rate ? "queued for replay" : "sent for replay", discard: "discarded", reopen: "reopened" }[action];
        return outcome(reply, (count) => `${letters(count)} ${done}`, found.count);
      },
    };
  }
  ask(() => question());
}

export function editAndReplay(letter, flows) {
  const [value, key] = [editor("Value", letter.value, 12), editor("Key", letter.key, 1)];
  const mended = { ids: [letter.id], from: "start" };
  ask(async () => ({
    title: "Edit and replay",
    content: html`<p>The replay carries your changes, and starts at the first step. The letter keeps the original, and shows both.
      ${letter.value?.masked && " What is shown as *** keeps its value, unless you type a new one."}</p>
      ${value.field}${key.field}${letter["no-flow"] && into(flows)}${note()}
      <${Restart} body=${mended} first=${await preview("dead-letters/replay", mended)} isMended />`,
    verb: "Replay",
    doing: "Replaying an edited letter",
    async act(fields) {
      const edit = { key: key.change(fields), value: value.change(fields) };
      const body = { ids: [letter.id], edit, note: fields.note, into: fields.into, ...choiceOf(fields), from: "start" };
      return outcome(await act("dead-letters/replay", body), (count) => `${letters(count)} sent for replay`, 1);
    },
  }));
}
