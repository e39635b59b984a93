// The services and databases that flows call.
import { when } from "../format.js";
import { html } from "../html.js";
import { useList } from "../live.js";
import { badge, Empty, Heading, Loaded, Table, Text } from "../parts.js";
import { flowLink } from "./stations.js";

export const SERVICE_TONES = { up: "good", failing: "warn", limited: "warn", down: "bad" };

export const serviceTable = (services, isKnown, withFlows) => html`<${Table} items=${services} id=${(one) => one.name} columns=${[
  ["Name", (one) => html`<strong>${one.name}</strong> <span class="muted">${one.kind}</span><div><code class="muted">${one.url}</code></div>`, "name"],
  ["State", (one) => (isKnown ? badge(one.state, SERVICE_TONES[one.state]) : badge("unknown"))],
  ["Why", (one) => (one.reason ? html`<${Text} text=${one.reason} most=${300} />` : one.state === "up" && html`<span class="muted">No call has shown otherwise.</span>`), "wide"],
  ["Since", (one) => when(one.since)],
  ["Last answer", (one) => (one["last-answer"] ? when(one["last-answer"]) : html`<span class="muted">None yet</span>`)],
  withFlows && ["Flows", (one) => one.flows.map((name) => html`<div>${flowLink(name)}</div>`), "name"],
]} />`;

export function Services({ status }) {
  const live = useList("services", {}, 1000);
  return html`<${Heading} title="Services" /><${Loaded} live=${live}>${(list) => list.items.length
    ? serviceTable(list.items, !live.error && !status.isStale, true)
    : html`<${Empty} title="No services yet">Declare one under services, and all flows share its login, its limits and its outages.<//>`}<//>`;
}
