// What brings requests, files and readings onto topics.
import { number, when } from "../format.js";
import { html } from "../html.js";
import { badge, Table, Text } from "../parts.js";
import { pauseSource, resumeSource } from "../questions/flows.js";

export const SOURCE_TONES = { running: "good", failing: "bad", paused: "warn", waiting: "warn" };

const lastError = ({ "last-error": error }) => error && html`<${Text} text=${error.message} most=${300} /> <span class="muted">${when(error.at)}</span>`;

const switchOf = (source) => (source.paused
  ? html`<button aria-label="Resume ${source.name}" onClick=${() => resumeSource(source)}>Resume…</button>`
  : html`<button aria-label="Pause ${source.name}" onClick=${() => pauseSource(source)}>Pause…</button>`);

export const sourceTable = ({ sources, canAct }) => html`<${Table} items=${sources} id=${(one) => one.name} columns=${[
  ["Name", (one) => html`<strong title=${one.description}>${one.name}</strong> <span class="muted">${one.kind}${one.owner && ` · ${one.owner}`}</span>
    <div><code class="muted">${one.place} → ${one.topic}</code></div>`, "name"],
  ["State", (one) => badge(one.state, SOURCE_TONES[one.state])],
  ["Written", (one) => html`${number(one.written)} <span class="muted">${number(one.rate)}/s</span>`],
  ["Refused", (one) => number(one.refused)],
  ["Last error", lastError, "wide"],
  canAct && ["Action", switchOf],
]} />`;
