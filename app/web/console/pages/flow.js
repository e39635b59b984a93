// One flow.
import { get, path } from "../api.js";
import { number, plural, when } from "../format.js";
import { html } from "../html.js";
import { rowsWanted, useList, useLive } from "../live.js";
import { badge, Card, Empty, errorOf, facts, Field, Filters, Heading, Loaded, More, SearchForm, SearchInput, Section, Table } from "../parts.js";
import { brief } from "../payload.js";
import { link } from "../place.js";
import { pause, reprocess, resume, skip, tryAll, tryNow } from "../questions/flows.js";
import { jobTable } from "./jobs.js";
import { causeTable } from "./letters.js";
import { runCount } from "./runs.js";
import { serviceTable } from "./services.js";
import { rates, stateOf, stations } from "./stations.js";
import { Steps } from "./steps.js";
import { due, recordLink, troubles } from "./troubles.js";

const CAUSES = 5;

/** They are still on its topic, so they are in no list. */
const standing = (flow) => flow.reason && flow.lag !== 0 && html`
  <p>${flow.lag == null ? "Records may wait" : plural(flow.lag, "record waits", "records wait")} on <code>${flow.topic}</code>. ${flow.reason}</p>`;

function Definition({ flow }) {
  const live = useLive(`${flow.name} ${flow.version}`, () => get(path`flows/${flow.name}/definition`), { once: true });
  return html`<${Card} title="Definition"><details><summary>Show its YAML</summary>
    <${Loaded} live=${live}>${({ yaml }) => html`<pre tabindex="0">${yaml}</pre>`}<//></details><//>`;
}

function DurableSteps({ flow }) {
  const counts = useList("runs/counts", { flow: flow.name }, 1000).data;
  return html`<${Steps} name=${flow.name} runs=${counts?.complete ? counts.items : []} />`;
}

const runsOf = ({ name, runs }) => runs === null ? "?" : runs && Object.entries(runs).map(([state, count]) => runCount({ flow: name, state, count }));

function Waiting({ flow, query, canAct }) {
  const live = useList(path`flows/${flow.name}/waiting`, { key: query.key }, rowsWanted(query.rows));
  const columns = [
    ["Key", (one) => brief(one.key), "name"],
    ["Message", (one) => html`${recordLink(flow.name, one, html`<code>${one["message-id"]}</code>`)}
      ${one.state === "held" && html`<div>${badge(`holds its key: ${number(one.behind)} behind`, "warn")}</div>`}`, "name"],
    ["Why", (one) => (one.error ? errorOf(one.error) : "Its turn has come."), "wide"],
    ["Attempt", (one) => number(one.attempt), "figure"],
    ["Until", (one) => (flow.reason && due(one.due) === "due now" ? "when the flow goes on" : (due(one.due) ?? "?"))],
    canAct && flow.held?.keys > 0 && ["", (one) => one.state === "held" && html`<div class="actions">
      <button onClick=${() => tryNow(flow, one)}>Try now</button><button onClick=${() => skip(flow, one)}>Skip…</button></div>`],
  ];
  return html`
    <${SearchForm}><${Field} label="Key"><${SearchInput} name="key" value=${query.key} placeholder="The whole key" /><//><//>
    <${Filters} on=${query.key ? [["key", `key is ${query.key}`]] : []} />
    <${Loaded} live=${live}>${(list) => list.items.length
      ? html`<${Table} columns=${columns} items=${list.items} id=${(one) => `${one["message-id"]} ${one.state} ${one.attempt}`} /><${More} list=${list} />`
      : list.complete && html`<p class="muted">${query.key ? "No message with this key waits for a retry." : !standing(flow) && "Nothing waits."}</p>`}<//>`;
}

function FlowServices({ flow, isStale }) {
  const live = useList("services", {}, 1000);
  return html`<${Section} title="Services"><${Loaded} live=${live}>${(list) =>
    serviceTable(list.items.filter((one) => one.flows.includes(flow.name)), !isStale && !live.error, false)}<//><//>`;
}

function FlowJobs({ flow, canAct }) {
  const jobs = useList("jobs", {}, 1000).data?.items.filter((job) => job.flow === flow.name);
  return jobs?.length > 0 && html`<${Section} title="Jobs">${jobTable(jobs, canAct)}<//>`;
}

function FlowLetters({ flow }) {
  const filter = { consumer: flow.name };
  const live = useList("dead-letters/causes", filter, CAUSES);
  const all = html`<a href=${link("letters", filter)}>All its letters</a>`;
  return html`<${Section} title="Dead letters" actions=${all}><${Loaded} live=${live}>${(list) => list.items.length
    ? html`${causeTable(list.items, filter)}${list.next && html`<p class="muted">These are its ${CAUSES} most frequent causes.</p>`}`
    : list.complete && html`<p class="muted">None is open.</p>`}<//><//>`;
}

export function Flow({ status, names: [name], query }) {
  const flow = status.flows.find((one) => one.name === name);
  if (!flow) return html`<${Empty} title="There is no flow ${name}"><a href="#/">Go to the overview</a><//>`;
  const { canAct, canRead } = status;
  const error = flow["last-error"];
  const mayWait = flow["waiting-retries"] !== 0 || flow.held?.keys !== 0 || query.key;
  return html`
    <${Heading} title=${html`${name} ${stateOf(flow)}`} back=${["Overview", ""]}>
      ${canAct && html`
        <a class="button" href=${link(path`try/${name}`)}>Try a message</a>
        <button onClick=${() => reprocess(flow)}>Reprocess…</button>
        <button onClick=${() => (flow.paused ? resume : pause)(flow)}>${flow.paused ? "Resume…" : "Pause…"}</button>`}
    <//>
    <section aria-label="Needs attention">${troubles(flow.notices, status)}</section>
    <div class="card flow alone">${stations(flow)}${rates(flow)}</div>
    <div class="columns">
      <div>
        ${"runs" in flow ? html`<${DurableSteps} flow=${flow} />` : html`<${Steps} name=${name} runs=${[]} />`}
        ${canRead && html`<${Definition} flow=${flow} />`}
      </div>
      <${Card} title="About">${facts([
        ["Description", flow.description],
        ["Owner", flow.owner],
        ["Version", html`<code>${flow.versions.map((one) => one.version ?? "?").join(", ") || flow.version}</code>`],
        ["Kind", flow.kind],
        ["Runs", runsOf(flow)],
        ["Topic", html`<code>${flow.topic}</code>`],
        ["Group", html`<code>${flow.group}</code>`],
        ["Next due", flow["next-due"] && when(flow["next-due"])],
        ["Given up", flow.dropped > 0 && `${number(flow.dropped)}, since the workers started`],
        ["Last error", error && html`${errorOf(error)}<div>${when(error.at)}</div>`],
      ])}<//>
    </div>
    ${flow.kind !== "trigger" && canRead && html`
      <${Section} title="Waiting" actions=${canAct && mayWait && html`<button onClick=${() => tryAll(flow)}>Try all now…</button>`}>
        ${standing(flow)}
        ${mayWait ? html`<${Waiting} flow=${flow} query=${query} canAct=${canAct} />`
          : !standing(flow) && html`<p class="muted">${"runs" in flow ? "Its runs wait at their steps, above." : "Nothing waits."}</p>`}<//>`}
    ${flow.services.length > 0 && html`<${FlowServices} flow=${flow} isStale=${status.isStale} />`}
    <${FlowJobs} flow=${flow} canAct=${canAct} />
    ${canRead && html`<${FlowLetters} flow=${flow} />`}`;
}
