// One run: its way through its flow's picture.
import { get, path } from "../api.js";
import { duration, moment, plural, span, when } from "../format.js";
import { html } from "../html.js";
import { useLive, useMessage } from "../live.js";
import { badge, Card, errorOf, facts, Heading, Loaded, Notice, Text } from "../parts.js";
import { content, shownText } from "../payload.js";
import { link } from "../place.js";
import { revealButton } from "../questions/reveal.js";
import { cancelRun, resumeRun, settleRun } from "../questions/runs.js";
import { visible } from "../spaces.js";
import { keyOf, runState } from "./runs.js";
import { flowLink } from "./stations.js";
import { picture, stepName } from "./steps.js";

const TONES = { done: "good", failed: "bad", "in-doubt": "bad", waiting: "warn", running: "warn" };
const ENDED = ["done", "cancelled", "discarded"];

const every = (steps) => steps.flatMap((one) => [one, ...every(one.steps)]);

const took = (seconds) => (seconds < 60 ? duration(seconds) : span(seconds));

const call = ({ target, sent, status, got, cut }) => html`<details><summary><code>${target}</code> ${status}</summary>
  ${sent && html`<h3>Sent</h3>${shownText(sent)}`}${got && html`<h3>Got</h3>${shownText(got)}`}
  ${cut && html`<p class="muted">Only the start is kept.</p>`}</details>`;

const visit = (one) => html`<div class="visit">
  ${badge(one["is-undo"] && one.outcome === "done" ? "undone" : one.outcome, TONES[one.outcome])} ${one.part && `part ${one.part} `}
  <span class="muted small">${moment(one["began-at"])}${one["ended-at"] && `, ${took((new Date(one["ended-at"]) - new Date(one["began-at"])) / 1000)}`}${
    one.attempts > 1 && `, ${plural(one.attempts, "attempt")}`}</span>
  ${one.error && html`<div class="small">${one.outcome === "done" && "An earlier attempt: "}<${Text} text=${one.error} most=${300} /></div>`}
  ${one.calls.map(call)}${one["calls-dropped"] > 0 && html`<p class="muted small">${plural(one["calls-dropped"], "more call")} not kept.</p>`}
</div>`;

function Way({ run }) {
  const live = useLive(run.flow, () => get(path`flows/${run.flow}/steps`), { once: true });
  const steps = live.data?.steps ?? [];
  const visitsOf = ({ label }) => run.steps.filter(({ step }) => step === label);
  function draw(one) {
    const visits = visitsOf(one);
    const isPassed = every([one]).some((inner) => visitsOf(inner).length);
    const tone = visits.length ? (TONES[visits.at(-1).outcome] ?? "plain") : isPassed ? "used" : "unvisited";
    return [tone, html`<div>${stepName(one)}${visits.map(visit)}</div>`];
  }
  const known = new Set(every(steps).map(({ label }) => label));
  const others = live.data || live.error ? run.steps.filter(({ step }) => !known.has(step)) : [];
  return html`<${Card} title="Its way">
    ${picture(steps, draw)}
    ${others.length > 0 && html`<h3>Steps that are not in the flow as it runs now</h3>${others.map((one) => html`<strong>${one.step}</strong>${visit(one)}`)}`}
    ${run["steps-dropped"] > 0 && html`<p class="muted">${plural(run["steps-dropped"], "step")} from the middle of its history not kept.</p>`}
  <//>`;
}

function standing(run, flow) {
  const wait = run["waits-for"];
  const until = run.until && html` Until ${when(run.until)}`;
  const undone = run.steps.filter((one) => one["is-undo"] && one.outcome === "done").map(({ step }) => step);
  const news = {
    "in-doubt": () => html`The call of ${run.step} may have arrived. Ask the other system, and then settle the run. ${run.error && errorOf(run.error, 500)}`,
    failed: () => html`It has failed at ${run.step}. ${run.error && errorOf(run.error, 500)}
      ${run.letter && html` <a href=${link(`letters/${run.letter}`)}>Open its letter</a>`}`,
    retrying: () => html`It waits for another attempt of ${run.step}.${until}<div>${run.error && errorOf(run.error, 500)}</div>`,
    sleeping: () => html`It sleeps at ${run.step}.${until}`,
    waiting: () => !wait ? "It waits for an earlier run of its key." : html`It waits for <code>${visible(wait.correlation)}</code> on the line
      ${" "}<a href=${link(path`metro/${wait.line}`)}>${wait.line}</a>.${until}`,
  }[run.state];
  return html`
    ${news && html`<${Notice} tone=${TONES[run.state] ?? "warn"}>${news()}<//>`}
    ${flow?.reason && !ENDED.includes(run.state) && html`<${Notice} tone="warn">Its flow runs no step now. ${flow.reason}<//>`}
    ${run.reason != null && html`<${Notice} tone="plain">${run.state === "cancelled" ? "It was cancelled" : "It is being cancelled"}: <${Text} text=${run.reason} most=${500} />
      <div>${undone.length ? `Undone by: ${[...new Set(undone)].join(", ")}.` : "Nothing has been undone."}</div><//>`}`;
}

const details = (run, flow) => html`${standing(run, flow)}<div class="columns">
  <div>
    <${Way} run=${run} />
    ${Object.keys(run.vars).length > 0 && html`<${Card} title="Variables">${facts(Object.entries(run.vars).map(([name, text]) => [name, html`<${Text} text=${text} most=${300} isCode />`]))}<//>`}
    ${run.message && html`<${Card} title="Message">${content(run.message, run.id)}<//>`}
  </div>
  <${Card} title="About">${facts([
    ["Flow", flowLink(run.flow)],
    ["Key", html`${keyOf(run)}${run.key && html`<div><a href=${link("find", { key: run.key })}>Find all of this key</a></div>`}`],
    ["Message", html`<code>${run["message-id"]}</code>`],
    ["Run", html`<code>${run.id}</code>`],
    ["Started", when(run["started-at"])],
    ["Changed", when(run["changed-at"])],
    ["Kept until", run["kept-until"] && moment(run["kept-until"])],
  ])}<//>
</div>`;

const actions = (run) => html`
  ${run.message && html`<a class="button" href=${link(path`try/${run.flow}`, { run: run.id })}>Try it</a>`}
  ${!ENDED.includes(run.state) && run.state !== "undoing" && html`<button onClick=${() => cancelRun(run)}>Cancel the run…</button>`}
  ${["failed", "retrying", "sleeping"].includes(run.state) && html`<button class="primary" onClick=${() => resumeRun(run)}>Resume…</button>`}
  ${run.state === "in-doubt" && html`<button class="primary" onClick=${() => settleRun(run)}>Settle…</button>`}`;

export function Run({ status, names: [id] }) {
  const live = useMessage(path`runs/${id}`);
  const run = live.data;
  return html`
    <${Heading} back=${["Runs", "runs"]} title=${html`A run${run && ` of ${run.flow}`} ${run && runState(run)}`}>
      ${revealButton(status, live)}${run && status.canAct && actions(run)}
    <//>
    <${Loaded} live=${live}>${() => details(run, status.flows.find(({ name }) => name === run.flow))}<//>`;
}
