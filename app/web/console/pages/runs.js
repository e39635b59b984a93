// The runs of durable flows.
import { number, when } from "../format.js";
import { html } from "../html.js";
import { rowsWanted, useList } from "../live.js";
import { badge, Choice, Empty, errorOf, Field, Filters, Heading, Loaded, More, SearchForm, SearchInput, Table, Text } from "../parts.js";
import { link } from "../place.js";
import { visible } from "../spaces.js";
import { flowLink } from "./stations.js";

export const RUN_TONES = {
  running: "plain", retrying: "warn", sleeping: "plain", waiting: "plain", undoing: "warn",
  done: "good", cancelled: "plain", failed: "bad", "in-doubt": "bad", discarded: "plain",
};

export const runState = ({ state }) => badge(state, RUN_TONES[state]);

export const keyOf = (run) => html`<${Text} text=${visible(run["business-key"] ?? run.key ?? run["message-id"])} most=${80} isCode />`;

export const runCount = ({ flow, state, step, count }) =>
  html` <a href=${link("runs", { flow, state, step })}>${badge(`${number(count)} ${state}`, RUN_TONES[state])}</a>`;

const why = (run) => html`${run.reason ? html`<${Text} text=${run.reason} />` : run.error && errorOf(run.error, 120)}
  ${run.until && html`<div>until ${when(run.until)}</div>`}`;

const COLUMNS = [
  ["Started", (run) => html`<a href=${link(`runs/${run.id}`)}>${when(run["started-at"])}</a>`],
  ["Flow", (run) => flowLink(run.flow), "name"],
  ["Key", keyOf, "name"],
  ["State", (run) => html`${runState(run)}${run.step && ` at ${run.step}`}`, "name"],
  ["Why", why, "wide"],
];

export function Runs({ status, query: { flow, state, step, key, rows } }) {
  const filter = { flow, state, step, key };
  const live = useList("runs", filter, rowsWanted(rows));
  const on = Object.entries(filter).filter(([, value]) => value).map(([name, value]) => [name, `${name} is ${visible(value)}`]);
  const choices = (names) => [["", "All"], ...names.map((name) => [name, name])];
  return html`
    <${Heading} title="Runs" />
    <${SearchForm}>
      <${Field} label="The whole business key, or key"><${SearchInput} name="key" value=${key} /><//>
      <${Choice} label="Flow" name="flow" value=${flow} options=${choices(status.flows.filter((one) => "runs" in one).map(({ name }) => name))} />
      <${Choice} label="State" name="state" value=${state} options=${choices(Object.keys(RUN_TONES))} />
    <//>
    <${Filters} on=${on} />
    <${Loaded} live=${live}>${(list) => list.items.length
      ? html`<${Table} items=${list.items} id=${(run) => run.id} columns=${COLUMNS} /><${More} list=${list} />`
      : list.complete && html`<${Empty} title=${on.length ? "Nothing matches" : "No runs yet"}>Each message of a durable flow is a run.<//>`}<//>`;
}
