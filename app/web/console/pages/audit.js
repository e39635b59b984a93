// What operators have done.
import { path } from "../api.js";
import { when } from "../format.js";
import { html } from "../html.js";
import { rowsWanted, useList } from "../live.js";
import { Empty, facts, Field, Filters, Heading, Loaded, More, SearchForm, SearchInput, Table, Text } from "../parts.js";
import { link } from "../place.js";
import { visible } from "../spaces.js";
import { flowLink } from "./stations.js";

const ids = (page, list) => list.length > 0 && list.map((id) => html`<a href=${link(`${page}/${id}`)}><code>${id.slice(0, 8)}</code></a> `);

const about = ({ flows, line, letters, runs, cause, rate, correlation }) => facts([
  ["Flow", flows.some(Boolean) && flows.filter(Boolean).map((name) => html`${flowLink(name)} `)],
  ["Line", line && html`<a href=${link(path`metro/${line}`)}>${line}</a>`],
  ["Correlation", correlation && html`<a href=${link("find", { key: correlation })}><${Text} text=${visible(correlation)} most=${80} isCode /></a>`],
  ["Cause", cause && html`<a href=${link("letters", { cause: cause.id })}>${cause.text}</a>`],
  ["Rate", rate && `${+rate.toPrecision(3)} a second`],
  ["Letters", ids("letters", letters)],
  ["Runs", ids("runs", runs)],
]);

const COLUMNS = [
  ["When", (one) => when(one.at)],
  ["Who", (one) => one.by, "name"],
  ["What", (one) => html`${one.what}<div class="small">${about(one)}</div>`, "wide"],
  ["Note", (one) => one.note && html`<${Text} text=${one.note} />`, "wide"],
];

export function Audit({ query: { q, rows } }) {
  const live = useList("audit", { q }, rowsWanted(rows));
  const nothing = q ? html`<${Empty} title="Nothing matches" />` : html`<${Empty} title="Nothing has been done yet">Each operator's action is kept here for 400 days.<//>`;
  return html`<${Heading} title="Audit log" />
    <${SearchForm}><${Field} label="A user, flow, line, id, cause or note"><${SearchInput} name="q" value=${q} /><//><//>
    <${Filters} on=${q ? [["q", `contains “${q.trim()}”`]] : []} />
    <${Loaded} live=${live}>${(list) => list.items.length
      ? html`<${Table} items=${list.items} id=${(one) => `${one.at} ${one.by} ${one.what}`} columns=${COLUMNS} /><${More} list=${list} />`
      : list.complete && nothing}<//>`;
}
