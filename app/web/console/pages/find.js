// Where the messages of one key are, on a time line.
import { get, path } from "../api.js";
import { moment, now, plural, when } from "../format.js";
import { html } from "../html.js";
import { useLive } from "../live.js";
import { badge, Choice, Empty, Heading, Loaded, Notice, SearchForm, Text } from "../parts.js";
import { link } from "../place.js";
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
  "no-run": ["no run is kept", "plain"],
};
const RUN_TONES = { done: "good", cancelled: "plain", discarded: "plain", failed: "bad", "in-doubt": "bad" };

function target(item, key) {
  if (item.letter) return ["Open the letter", link(`letters/${item.letter}`)];
  if (item.line) return ["Open on its line", link(path`metro/${item.line}`, { correlation: item.correlation ?? key })];
  if (!item.flow) return null;
  if (["waiting", "held"].includes(item.state)) return ["Open in its flow", link(path`flows/${item.flow}`, { key })];
  return ["Read the record", link(path`flows/${item.flow}/record`, { partition: item.partition, offset: item.offset })];
}

function stateOf({ state, line, "letter-state": letter, "only-started": isOnlyStarted, "run-state": run, step }) {
  if (run) return [`run: ${run}${step ? ` at ${step}` : ""}`, RUN_TONES[run] ?? "warn"];
  if (isOnlyStarted) return ["started, and may have failed", "plain"];
  if (letter && letter !== "open") return [`dead letter, ${letter}`, "plain"];
  return state === "waiting" && line ? ["a get or merge waits", "warn"] : (STATES[state] ?? [state, "plain"]);
}

function event(item, key) {
  const [word, tone] = stateOf(item);
  const [label, href] = target(item, key) ?? [];
  return html`<li class=${tone}>
    <div>${when(item.time)}</div>
    <div>
      ${badge(word, tone)} ${item.flow ? html`in ${flowLink(item.flow)}` : item.line && `on the line ${item.line}`}
      ${item["message-id"] && html`<div><code class="muted">${item["message-id"]}</code></div>`}
      ${item.error && html`<div><${Text} text=${item.error} most=${300} /></div>`}
      ${item.due && html`<div>${item.line || item.run ? "Until" : item.attempt ? `Attempt ${item.attempt}:` : "Next attempt:"} ${due(item.due)}</div>`}
    </div>
    ${href && html`<a href=${href}>${label}</a>`}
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
  ? html`<${Heading} title=${html`Where is <${Text} text=${query.key} most=${80} />?`} />
    <${SearchForm}><${Choice} label="Look back" name="since" value=${query.since} options=${SPANS} /><//>
    <${Found} query=${query} />`
  : html`<${Empty} title="Where is my message?">Type its key or its correlation into the box above.<//>`;
