// What needs a person, and then each flow.
import { path } from "../api.js";
import { moment, number, plural, sum } from "../format.js";
import { html } from "../html.js";
import { useList } from "../live.js";
import { Empty, Heading, Notice, Section } from "../parts.js";
import { link } from "../place.js";
import { sourceTable } from "./sources.js";
import { flowLink, rates, stateOf, stations } from "./stations.js";
import { troubles } from "./troubles.js";

const warning = (key, content) => html`<${Notice} tone="warn" key=${key}>${content}<//>`;

function attention(status, lines) {
  const isKnown = status.complete && !status.alarm && status.flows.every(({ state }) => state !== "unknown");
  const found = [
    ...troubles(status.notices, status),
    ...(lines.data?.items ?? []).filter((one) => one.stuck).map(({ line, stuck }) => warning(`line ${line}`,
      html`<a href=${link(path`metro/${line}`, { kind: "stuck" })}>${plural(stuck, "message")} on the line ${line}</a> cannot be delivered.`)),
    status.letters > 0 && warning("letters", html`<a href=${link("letters")}>${plural(status.letters, "open dead letter")}</a> ${status.letters === 1 ? "waits" : "wait"} for a decision.`),
  ].filter(Boolean);
  if (!isKnown || lines.error || lines.data?.complete === false)
    return [html`<${Notice} tone="plain" key="unknown">Not everything is known right now. What is not is shown as “?”.<//>`, ...found];
  return found.length || !lines.data ? found : html`<${Notice} tone="good">Nothing needs attention.<//>`;
}

const tile = (name, value) => html`<div class="card tile"><span class="muted">${name}</span><strong>${value}</strong></div>`;

const row = (flow) => html`<article class="flow" key=${flow.name} aria-label=${flow.name}>
  <div>
    <h3>${flowLink(flow.name)}</h3>${stateOf(flow)} <span class="muted">${flow.kind}</span>
    <div class="muted small" title=${flow.description}><code>${flow.version}</code>${flow.owner && ` · ${flow.owner}`}</div>
    ${flow["next-due"] && html`<div class="muted small">next due ${moment(flow["next-due"])}</div>`}
  </div>
  ${stations(flow)}${rates(flow)}
</article>`;

export function Overview({ status }) {
  const lines = useList("metro", {}, 1000);
  const total = (read) => number(sum(status.flows.map(read)));
  return html`
    <${Heading} title="Overview" />
    <section aria-label="Needs attention">${attention(status, lines)}</section>
    <section class="tiles" aria-label="Totals">
      ${tile("Handled a second", total((flow) => flow.rates.handled))}
      ${tile("Lag", total((flow) => flow.lag))}
      ${tile("Waiting retries", total((flow) => flow["waiting-retries"]))}
      ${tile("Open dead letters", html`<a class=${status.letters ? "bad" : ""} href=${link("letters")}>${number(status.letters)}</a>`)}
      ${tile("Workers", number(status.isStale ? null : status.workers.length))}
    </section>
    ${status.sources.length > 0 && html`<${Section} title="Sources">${sourceTable(status)}<//>`}
    <${Section} title="Flows">
      ${status.flows.length
        ? html`<div class="card">${status.flows.map(row)}</div>`
        : html`<${Empty} title="No flows yet">Add a consumer or a trigger to metroline.yaml, and start the worker again.<//>`}
    <//>`;
}
