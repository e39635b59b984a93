// A flow at a glance: its state, its topics as a line of stations, and its rates.
import { path } from "../api.js";
import { number } from "../format.js";
import { html } from "../html.js";
import { badge } from "../parts.js";
import { link } from "../place.js";

const TONES = { running: "good", blocked: "bad", stuck: "bad", failing: "bad", "in-doubt": "bad", unknown: "plain" };
const MEANINGS = { source: "behind", held: "held", retry: "waiting", dlt: "open" };

export const flowLink = (name, fields) => html`<a href=${link(path`flows/${name}`, fields)}>${name}</a>`;

export const toneOf = ({ status }) => TONES[status] ?? "warn";

export const stateOf = (flow) => badge(flow.status, toneOf(flow));

function station(flow, { role, topic, count }) {
  const figure = html`<strong>${number(count)}</strong> ${MEANINGS[role]}`;
  const href = role === "dlt" ? link("letters", { consumer: flow.name }) : role !== "source" && link(path`flows/${flow.name}`);
  return html`<li key=${topic} class="${role} ${count ? "busy" : count == null ? "unknown" : ""}" title=${topic}>
    <code>${role !== "source" && topic.startsWith(`${flow.topic}-`) ? topic.slice(flow.topic.length + 1) : topic}</code>
    <i />
    ${count && href ? html`<a href=${href}>${figure}</a>` : html`<span>${figure}</span>`}
  </li>`;
}

export const stations = (flow) => html`<ol class="stations">${flow.stages.map((stage) => station(flow, stage))}</ol>`;

export function rates({ history, rates }) {
  const most = Math.max(...history.flat());
  const line = (column) => history.map((pair, x) => `${x},${31 - (pair[column] / Math.max(most, 1)) * 29}`).join(" ");
  const label = `Runs a second over the last five minutes, at most ${number(most)}`;
  return html`<div class="rate">
    <svg viewBox="0 0 ${history.length - 1} 32" preserveAspectRatio="none" role="img" aria-label=${label}>
      <title>${label}</title>
      ${history.some(([, failed]) => failed) && html`<polyline class="failed" points=${line(1)} />`}
      <polyline class="handled" points=${line(0)} />
    </svg>
    <span class="muted">${number(rates.handled)}/s${rates.failed > 0 && html`<span class="bad"> · ${number(rates.failed)}/s failing</span>`}</span>
  </div>`;
}
