// What is parked or waiting on one line.
import { path } from "../api.js";
import { number, when } from "../format.js";
import { html, useLayoutEffect, useState } from "../html.js";
import { first, rowsWanted, useLive } from "../live.js";
import { badge, Choice, Empty, Field, Filters, Heading, Loaded, More, Notice, SearchForm, SearchInput, Table, Text } from "../parts.js";
import { brief } from "../payload.js";
import { link } from "../place.js";
import { release } from "../questions/metro.js";
import { asTyped, visible } from "../spaces.js";

const KINDS = [["", "Everything"], ["parked", "Parked messages"], ["waiting", "Waiting gets and merges"], ["stuck", "Stuck messages"]];

/** Of a text that the API looks for inside others. */
const MOST_SOUGHT = 1000;

export const kindOf = (one) => html`
  ${badge(one.kind === "parked" ? "parked" : `${one.kind} waits`, one.kind === "parked" ? "plain" : "warn")} ${one.stuck && badge("stuck", "bad")}
  ${one.expects != null && html`<div>has ${number(one.has)} of ${number(one.expects)}</div>`}
  ${one.run && html`<div><a href=${link(`runs/${one.run}`)}>Open the run</a></div>`}
  ${one.to && html`<div class="muted">for <code>${one.to}</code></div>`}`;

export const correlationOf = ({ correlation }) =>
  correlation == null ? html`<em class="muted">none</em>` : html`<${Text} text=${visible(correlation)} most=${80} isCode />`;

/** A whole correlation is found at once. Only if there is none is the line read through. */
async function look(line, { correlation, kind }, count) {
  const exact = await first(count, path`metro/${line}`, { correlation, kind });
  if (!correlation || exact.items.length || !exact.complete) return exact;
  const q = [...correlation.trim()].slice(0, MOST_SOUGHT).join("");
  const loose = await first(count, path`metro/${line}`, { q, kind });
  const padded = new Set(loose.items.map((one) => one.correlation).filter((one) => one?.trim() === correlation.trim()));
  const [meant] = padded;
  return padded.size === 1 ? { ...(await first(count, path`metro/${line}`, { correlation: meant, kind })), meant } : { ...loose, isLoose: true };
}

export function Line({ status, names: [line], query }) {
  const { correlation, kind } = query;
  const count = rowsWanted(query.rows);
  const live = useLive(JSON.stringify([line, correlation, kind]), () => look(line, query, count), { version: count });
  const [typed, setTyped] = useState(correlation);
  useLayoutEffect(() => setTyped(correlation), [correlation]);
  /** It may have spaces around it that she has not typed. */
  const meant = live.data?.meant ?? correlation;
  const columns = [
    ["Kind", kindOf, "name"],
    ["Correlation", (one) => html`${correlationOf(one)}
      ${one.correlation && one.correlation !== meant && html` <a href=${link(path`metro/${line}`, { correlation: one.correlation })}>Only this</a>`}`, "name"],
    ["Message", (one) => html`${one.reason && html`<p class="problem">${one.reason}</p>`}${brief(one.value, 100)}
      ${one.id && html` <a href=${link(path`metro/${line}/${one.id}`)}>Open</a>`}`, "wide"],
    ["Since", (one) => when(one.since)],
    ["Until", (one) => (one.until ? when(one.until) : "–")],
    status.canAct && ["", (one) => one.kind === "parked" && one.id && html`<button onClick=${() => release(line, { entry: one })}>Release…</button>`],
  ];
  const on = [correlation && ["correlation", `correlation is ${visible(meant)}`], kind && ["kind", `only ${kind}`]].filter(Boolean);
  return html`
    <${Heading} title="Line ${line}" back=${["Metro", "metro"]}>
      ${status.canAct && html`<button onClick=${() => release(line, { correlation: typed === correlation ? meant : typed })}>${typed ? "Release this correlation…" : "Release the whole line…"}</button>`}
    <//>
    <${SearchForm}>
      <${Field} label="Correlation"><${SearchInput} name="correlation" value=${correlation} onInput=${(event) => setTyped(event.target.value.trim() && asTyped(event.target.value))} /><//>
      <${Choice} label="Show" name="kind" value=${kind} options=${KINDS} />
    <//>
    <${Filters} on=${on} />
    <${Loaded} live=${live}>${(list) => list.items.length
      ? html`${list.isLoose && html`<${Notice} tone="plain">No message has exactly this correlation. These contain the text.<//>`}
        <${Table} items=${list.items} id=${(one) => one.id} columns=${columns} /><${More} list=${list} />`
      : list.complete && html`<${Empty} title="Nothing is here">${on.length ? "No message matches." : "No message is parked, and no get is waiting."}<//>`}<//>`;
}
