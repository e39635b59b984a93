// What the pages are made of.
import { html, useLayoutEffect, useRef, useState } from "./html.js";
import { PAGE, refresh } from "./live.js";
import { amend, backTo, go } from "./place.js";
import { asTyped } from "./spaces.js";

export const badge = (text, tone = "plain") => html`<span class="badge ${tone}">${text}</span>`;

export const Notice = ({ tone, children }) => html`<div class="notice ${tone}">${children}</div>`;

export const Empty = ({ title, children }) => html`<div class="empty"><h3>${title}</h3><p>${children}</p></div>`;

export const Card = ({ title, children }) =>
  html`<section class="card padded" aria-label=${title}><h2>${title}</h2>${children}</section>`;

export const Field = ({ label, children }) => html`<label class="field"><span>${label}</span>${children}</label>`;

export const Heading = ({ title, back, children }) => html`
  ${back && html`<a class="back" href=${backTo(back[1])}>← ${back[0]}</a>`}
  <div class="heading"><h1>${title}</h1><div class="actions">${children}</div></div>`;

export const Section = ({ title, actions, children }) => html`
  <section aria-label=${title}>
    <div class="heading"><h2>${title}</h2><div class="actions">${actions}</div></div>
    ${children}
  </section>`;

/** Pairs of a name and a value. Those with no value are left out. */
export const facts = (pairs) => html`<dl>${pairs.map(([name, value]) =>
  (value || value === 0) && html`<div key=${name}><dt>${name}</dt><dd>${value}</dd></div>`)}</dl>`;

export const incomplete = (reply) => reply.complete === false && html`
  <${Notice} tone="warn"><strong>This is not everything.</strong> ${reply.reason ?? "A worker does not answer."}<//>`;

/** What `useLive` gave. Data that could not be renewed stays, marked as old. */
export const Loaded = ({ live: { data, error }, children: show }) => html`
  ${error && html`<${Notice} tone="bad">
    <strong>${data ? "This may be out of date." : "This cannot be shown."}</strong> ${error.message}
    ${error.status !== 404 && error.status !== 400 && " It is being tried again."}<//>`}
  ${data ? html`<div class=${error ? "stale" : ""}>${incomplete(data)}${show(data)}</div>` : !error && html`<p class="loading">Loading…</p>`}`;

/** A column is its heading, a function from an item to its cell, and a class. On a narrow screen a row is a card. */
export function Table({ columns, items, id, isChosen }) {
  const shown = columns.filter(Boolean);
  return html`<div class="card"><table>
    <thead><tr>${shown.map(([name, , kind]) => html`<th scope="col" class=${kind}>${name}</th>`)}</tr></thead>
    <tbody>${items.map((item) => html`
      <tr key=${id(item)} class=${isChosen?.(item) ? "chosen" : ""}>${shown.map(([name, cell, kind]) => html`
        <td class=${kind} data-name=${typeof name === "string" ? name : ""}><div>${cell(item)}</div></td>`)}
      </tr>`)}
    </tbody>
  </table></div>`;
}

/** `name` is the address's field for the length of this list. */
export const More = ({ list, name = "rows", label = "Show more" }) => list.next && html`
  <button class="more" onClick=${() => amend({ [name]: list.items.length + PAGE })}>${label}</button>`;

/** Text on a few lines, with a way to see the rest. */
export function Text({ text, most = 160, isCode = false }) {
  const [isOpen, setOpen] = useState(false);
  const isLong = text.length > most;
  const shown = isLong && !isOpen ? `${text.slice(0, most).replace(/[\ud800-\udbff]$/, "")}…` : text;
  return html`${isCode ? html`<code>${shown}</code>` : html`<span class="text">${shown}</span>`}
    ${isLong && html` <button type="button" class="link" onClick=${() => setOpen(!isOpen)}>${isOpen ? "less" : "more"}</button>`}`;
}

export const errorOf = (error, most = 200) => html`<${Text} text=${error.message || error.type || "No cause was recorded."} most=${most} />`;

/** An input that follows the address, and otherwise keeps what she has typed. */
export function SearchInput({ value = "", ...properties }) {
  const input = useRef();
  useLayoutEffect(() => void (input.current.value = value), [value]);
  return html`<input type="search" ref=${input} autocomplete="off" spellcheck=${false} ...${properties} />`;
}

/** Puts its fields into the address, with their spaces, which a key may have. The same search again is asked again. */
export function SearchForm({ children, more = () => ({}) }) {
  function search(event) {
    event.preventDefault();
    const before = location.hash;
    const fields = [...new FormData(event.currentTarget)].map(([name, text]) => [name, text.trim() && asTyped(text)]);
    go({ ...Object.fromEntries(fields), ...more(), rows: "" });
    if (location.hash === before) refresh();
  }
  return html`<form class="search" onSubmit=${search}>${children}<button type="submit">Search</button></form>`;
}

export function Choice({ label, name, value = "", options }) {
  const select = useRef();
  const all = options.some(([one]) => one === value) ? options : [...options, [value, value]];
  useLayoutEffect(() => void (select.current.value = value), [value, all.length]);
  return html`<${Field} label=${label}>
    <select ref=${select} name=${name} onChange=${(event) => event.target.form.requestSubmit()}>
      ${all.map(([one, text]) => html`<option key=${one} value=${one}>${text}</option>`)}
    </select><//>`;
}

/** The filters that are on, as pairs of a field and its words. */
export const Filters = ({ on }) => on.length > 0 && html`
  <ul class="filters" aria-label="Filters that are on">${on.map(([name, words]) => html`
    <li key=${name}><span><${Text} text=${words} /></span>
      <button aria-label="Remove the filter ${words}" onClick=${() => go({ [name]: "", rows: "" })}>×</button></li>`)}
  </ul>`;
