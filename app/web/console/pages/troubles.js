// The API's notices, with the links and the buttons that go with them.
import { path } from "../api.js";
import { now, since, when } from "../format.js";
import { html } from "../html.js";
import { facts, Notice, Text } from "../parts.js";
import { brief } from "../payload.js";
import { link } from "../place.js";
import { resume, skip, tryNow } from "../questions/flows.js";
import { flowLink } from "./stations.js";

const TONES = { error: "bad", warning: "warn" };

export const recordLink = (flow, { partition, offset }, text) =>
  html`<a href=${link(path`flows/${flow}/record`, { partition, offset })}>${text}</a>`;

export const due = (time) => time && (new Date(time) > now() ? when(time) : "due now");

const recordFacts = ({ kind, flow, record }) => [
  ["Message", record && recordLink(flow, record, html`<code>${record["message-id"]}</code>`)],
  ["Key", kind === "blocked" && brief(record.key)],
  ["Value", kind === "blocked" && html`${brief(record.value)}${record.cut && html` ${recordLink(flow, record, "Read all of it")}`}`],
];

const BUTTONS = {
  blocked: (flow, record) => html`
    <button onClick=${() => tryNow(flow, record)}>Try now</button><button onClick=${() => skip(flow, record)}>Skip…</button>`,
  paused: (flow) => html`<button onClick=${() => resume(flow)}>Resume…</button>`,
};

const factOf = ({ name, text, time }) => [name, time ? when(time) : html`<${Text} text=${text} most=${300} />`];

function aboutFlow(notice, { flows, canAct, canRead }) {
  const buttons = canAct && BUTTONS[notice.kind]?.(flows.find(({ name }) => name === notice.flow), notice.record);
  return html`
    <h3>${flowLink(notice.flow)}${notice.text.slice(notice.flow.length)}${notice.since && ` for ${since(notice.since)}`}</h3>
    ${facts([
      ...notice.facts.map(factOf),
      ...(canRead ? recordFacts(notice) : []),
      ["Runs", canRead && notice.kind.startsWith("runs-") && html`<a href=${link("runs", { flow: notice.flow, state: notice.kind.slice(5) })}>Show them</a>`],
    ])}
    ${buttons && html`<div class="actions">${buttons}</div>`}`;
}

/** Those that need attention. What does not answer is left to the banner, which every page has. */
export const troubles = (notices, status) => notices.filter(({ level, kind }) => level in TONES && kind !== "unanswered").map((notice) => html`
  <${Notice} tone=${TONES[notice.level]} key="${notice.kind} ${notice.flow ?? notice.text} ${notice.record?.partition}">
    ${notice.flow ? aboutFlow(notice, status) : notice.facts.length ? html`<h3>${notice.text}</h3>${facts(notice.facts.map(factOf))}` : notice.text}<//>`);
