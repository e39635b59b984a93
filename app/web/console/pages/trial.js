// Trying a message on a flow, with nothing sent.
import { get, path, post } from "../api.js";
import { editor } from "../editor.js";
import { setEdited } from "../edits.js";
import { plural } from "../format.js";
import { html, useEffect, useRef, useState } from "../html.js";
import { useLive } from "../live.js";
import { badge, Card, facts, Field, Heading, Loaded, Notice, Text } from "../parts.js";
import { shownText } from "../payload.js";

const TONES = { done: "good", handled: "good", failed: "bad", "in-doubt": "bad", unanswered: "warn", waiting: "warn", stopped: "warn" };
const VERBS = { request: "Would call", statement: "Would run", engine: "Would tell the engine", python: "Would run", record: "Would write to", metro: "Would tell Metro", server: "Would send to" };

/** What the API needs to find the message, and the message. */
async function load(flow, { letter, run, partition, offset }) {
  if (letter) return { source: { letter }, message: await get(path`dead-letters/${letter}`) };
  if (run) return { source: { run }, message: (await get(path`runs/${run}`)).message ?? {} };
  if (!offset) return { source: {}, message: {} };
  const record = { partition: Number(partition), offset: Number(offset) };
  return { source: { record }, message: await get(path`flows/${flow}/record`, record) };
}

/** From the fields named by a stub's path, such as `services.crm`. */
function stubsIn(fields, names) {
  const stubs = {};
  for (const name of names.filter((one) => fields[`stub ${one}`].trim())) {
    const [, kind, own] = /^([^.]*)\.?(.*)/.exec(name);
    const typed = fields[`stub ${name}`].trim();
    let answer = typed;
    try {
      if (!/^[a-z-]+$/.test(typed)) answer = JSON.parse(typed);
    } catch {
      throw new Error(`The answer of ${name} must be a status such as 200, a word such as ok, or JSON such as {"json": {"id": 7}}.`);
    }
    stubs[kind] = own ? { ...stubs[kind], [own]: answer } : answer;
  }
  return stubs;
}

const seen = ({ key, value, headers }) => html`
  ${facts([["Key", key && html`<code>${key}</code>`], ...headers.map((one) => [one.name, html`<${Text} text=${one.value ?? "null"} isCode />`])])}
  ${value && shownText(value)}`;

const unsent = ({ kind, target, content, answer }) => html`<details open=${!answer}><summary>${VERBS[kind]} <code>${target}</code></summary>${seen(content)}</details>
  ${answer && html`<div class="small">${answer.source === "stub" ? "Your answer" : "The run's answer"}${answer["was-for-another-request"] && ", to another request"}:
    ${" "}<${Text} text=${answer.text} isCode /></div>`}`;

const step = (one) => html`<li class="${TONES[one.outcome] ?? "plain"} depth-${Math.min(one.depth, 3)}" aria-label=${one.label}>
  <div><strong>${one.label}</strong> ${badge(one.outcome, TONES[one.outcome])} <span class="muted small">
    ${[one.branch !== "steps" && one.branch, one.part && `part ${one.part}`, one.failures > 1 && plural(one.failures, "attempt")].filter(Boolean).join(", ")}</span></div>
  ${one.note && html`<div><${Text} text=${one.note} most=${500} /></div>`}
  <details><summary>Got</summary>${seen(one.got)}</details>
  ${one.sends.map(unsent)}
  ${one.made && JSON.stringify(one.made) !== JSON.stringify(one.got) && html`<details open><summary>Made</summary>${seen(one.made)}</details>`}
  ${facts([...Object.entries(one.vars).map(([name, text]) => [`vars.${name}`, html`<${Text} text=${text} isCode />`]), ...one.log.map((line, at) => [`Log ${at + 1}`, line])])}
</li>`;

function Bench({ flow, source, message }) {
  const own = useRef({}).current;
  const [{ trial, problem, isBusy }, setState] = useState({});
  const [wanted, setWanted] = useState([]);
  const [value, key] = [editor("Value", message.value, 14), editor("Key", message.key, 1)];
  useEffect(() => () => setEdited(own, false), []);

  async function run(event) {
    event.preventDefault();
    const fields = Object.fromEntries(new FormData(event.target));
    const asText = (part) => part?.text ?? part;
    setState({ isBusy: true });
    try {
      const body = { ...source, key: asText(key.change(fields)), value: asText(value.change(fields)), stubs: stubsIn(fields, wanted) };
      const trial = await post(path`flows/${flow}/try`, body);
      const stubs = trial.steps.flatMap(({ sends }) => sends).filter(({ answer, stub }) => stub && !answer).map(({ stub }) => stub);
      setWanted([...new Set([...wanted, ...stubs])]);
      setState({ trial });
    } catch (error) {
      setState({ problem: error.message });
    }
  }

  return html`<div class="columns even">
    <${Card} title="Message"><form class="bench" onSubmit=${run} onInput=${() => setEdited(own, true)}>
      ${value.field}${key.field}
      ${message.value?.masked && html`<p class="muted small">What is shown as *** keeps its value, unless you type a new one.</p>`}
      ${wanted.map((name) => html`<${Field} key=${name} label="The answer of ${name}">
        <input name="stub ${name}" autocomplete="off" spellcheck=${false} placeholder='200, ok, or {"json": {"id": 7}}' /><//>`)}
      <button type="submit" class="primary" disabled=${isBusy}>Try</button>
    </form><//>
    <${Card} title="Result">
      ${problem && html`<p class="problem" role="alert">${problem}</p>`}
      ${isBusy ? html`<p class="loading">Trying…</p>` : !trial && html`<p class="muted">It runs in memory. Nothing is sent, and no offset moves.</p>`}
      ${trial && html`<${Notice} tone=${TONES[trial.outcome] ?? "plain"}>${trial.summary} <span class="muted">Nothing was sent.</span><//>
        <ol class="steps">${trial.steps.map(step)}</ol>
        ${trial["steps-dropped"] > 0 && html`<p class="muted">${plural(trial["steps-dropped"], "step")} from the middle left out.</p>`}`}
    <//>
  </div>`;
}

export function Trial({ names: [flow], query }) {
  const subject = JSON.stringify(query);
  // It is not renewed, as that would put the stored value in the place of hers.
  const kept = useRef({}).current;
  const live = useLive(subject, async () => (kept[subject] ??= await load(flow, query)));
  return html`<${Heading} title="Try a message on ${flow}" back=${[flow, path`flows/${flow}`]} />
    <${Loaded} live=${live}>${(found) => html`<${Bench} key=${subject} flow=${flow} ...${found} />`}<//>`;
}
