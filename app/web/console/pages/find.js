// Where the messages of one key are, on a time line.
import { get, path } from "../api.js";
import { moment, now, plural, when } from "../format.js";
import { html } from "../html.js";
import { useLive } from "../live.js";
import { badge, Choice, Empty, Heading, Loaded, Notice, SearchForm, Text } from "../parts.js";
import { link } from "../place.js";
import { asTyped, visible } from "../spaces.js";
import { RUN_TONES } from "./runs.js";
import { flowLink } from "./stations.js";
import { due } from "./troubles.js";

const SEARCH_SECONDS = 120;
const SPANS = [["1h", "An hour"], ["", "A day"], ["7d", "A week"], ["30d", "30 days"]];
const STATES = {
  "not-read-yet": ["not read yet", "plain"],
  handled: ["handled", "good"],
  waiting: ["waits for a retry", "warn"],
  held: ["held", "warn"],
  "dead-letter": ["dead letter", "bad"],
  parked: ["parked", "warn"],
  unknown: ["unknown", "bad"],
  released: ["released", "plain"],
  expired: ["expired", "warn"],
  "no-run": ["no run is kept", "plain"],
};

/** The first leads to that very message. */
function targets(item, key) {
  if (item.letter) return [["Open the letter", link(`letters/${item.letter}`)]];
  if (item.run) return [["Open the run", link(`runs/${item.run}`)]];
  if (item.entry) return [["Open on its line", link(path`metro/${item.line}/${item.entry}`)]];
  if (!item.flow) return [];
  const record = ["Read the record", link(path`flows/${item.flow}/record`, { partition: item.partition, offset: item.offset })];
  return ["waiting", "held"].includes(item.state) ? [record, ["Open in its flow", link(path`flows/${item.flow}`, { key })]] : [record];
}

function stateOf({ state, line, "letter-state": letter, "only-started": isOnlyStarted, "run-state": run, step }) {
  if (run) return [`run: ${run}${step ? ` at ${step}` : ""}`, RUN_TONES[run] ?? "warn"];
  if (isOnlyStarted) return ["started, and may have failed", "plain"];
  if (letter && letter !== "open") return [`dead letter, ${letter}`, "plain"];
  return state === "waiting" && line ? ["a get or merge waits", "warn"] : (STATES[state] ?? [state, "plain"]);
}

function event(item, key) {
  const [word, tone] = stateOf(item);
  return html`<li class=${tone}>
    <div>${when(item.time)}</div>
    <div>
      ${badge(word, tone)} ${item.flow ? html`in ${flowLink(item.flow)}` : item.line && `${item.to ? "from" : "on"} the line ${item.line}`}
      ${item.to && html` to <code>${item.to}</code>`}
      ${item["message-id"] && html`<div><code class="muted">${item["message-id"]}</code></div>`}
      ${item.error && html`<div><${Text} text=${item.error} most=${300} /></div>`}
      ${item.reason && html`<div><strong>It does not move.</strong> ${item.reason}</div>`}
      ${item.due && !item.reason && html`<div>${item.line || item.run ? "Until" : item.attempt ? `Attempt ${item.attempt}:` : "Next attempt:"} ${due(item.due)}</div>`}
    </div>
    <div>${targets(item, key).map(([label, href]) => html`<div><a href=${href}>${label}</a></div>`)}</div>
  </li>`;
}

function Found({ query: { key, since } }) {
  const search = async () => ({ ...(await get("find", { key, since }, SEARCH_SECONDS)), reason: "What could not be searched is named below.", at: new Date(now()).toISOString() });
  const live = useLive(JSON.stringify([key, since]), search, { once: true });
  return html`<${Loaded} live=${live}>${(found) => html`
    ${found.problems.map((problem) => html`<${Notice} tone="warn">${problem}<//>`)}
    ${found.truncated && html`<${Notice} tone="warn">There are more than these. Those that were handled are left out first.<//>`}
    ${found.items.length
      ? html`<ol class="card timeline" aria-label="Time line">${found.items.map((item) => event(item, key))}</ol>`
      : html`<${Empty} title=${found.complete ? "Nothing was found" : "Nothing was found in what could be searched"}>The whole key or correlation must match, with its case. Look further back, or ${
        html`<a href=${link("letters", { q: key })}>search the dead letters for this text</a>`}.<//>`}
    <p class="muted small">${plural(found.items.length, "place")}, as of ${when(found.at)}. Topics were read from ${moment(found.since)}. Search again to renew it.</p>`}<//>`;
}

export const Find = ({ query }) => query.key
  ? html`<${Heading} title=${html`Where is <${Text} text=${visible(query.key.trim())} most=${80} />?`} />
    <${SearchForm} more=${() => ({ key: asTyped(document.getElementById("find").value) || query.key })}><${Choice} label="Look back" name="since" value=${query.since} options=${SPANS} /><//>
    <${Found} query=${query} />`
  : html`<${Empty} title="Where is my message?">Type its key or its correlation into the box above.<//>`;
