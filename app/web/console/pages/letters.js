// Dead letters by cause, and the list of those that match a search.
import { clock, number, plural, when } from "../format.js";
import { html, useMemo, useState } from "../html.js";
import { rowsWanted, useList } from "../live.js";
import { badge, Choice, Empty, errorOf, Field, Filters, Heading, Loaded, More, SearchForm, SearchInput, Section, Table, Text } from "../parts.js";
import { brief } from "../payload.js";
import { link } from "../place.js";
import { resolve } from "../questions/letters.js";
import { flowLink } from "./stations.js";

const CAUSES = 10;
const MOST_NAMED = 20;
const timeOf = (text) => (Number.isNaN(+new Date(Number(text) || text)) || !/^\d+$|Z$|[+-]\d\d:\d\d$/.test(text) ? `${text} UTC` : clock(Number(text) || text));
const WORDS = {
  consumer: (name) => `flow is ${name}`,
  state: (state) => `state is ${state}`,
  cause: (id, causes) => `cause is ${causes?.find((one) => one.id === id)?.cause ?? id}`,
  error: (text) => `error contains “${text}”`,
  q: (text) => `contains “${text.trim() || text}”`,
  since: (time) => `failed since ${timeOf(time)}`,
  until: (time) => `failed until ${timeOf(time)}`,
  "no-flow": () => "belongs to no flow",
};

/** Whose a letter or a cause is. */
export const flowOf = ({ consumer, foreign }) => (consumer ? flowLink(consumer) : badge(foreign ? "foreign" : "no flow", "warn"));

/** Never green: a replay has been sent, which does not say that it succeeded. */
export const letterState = (letter) =>
  letter["failed-again"] ? badge("failed again", "bad") : letter.queued ? badge("queued", "warn") : badge(letter.state, letter.state === "open" ? "bad" : "plain");

export const causeTable = (causes, filter) => html`<${Table} items=${causes} id=${(one) => one.id} isChosen=${(one) => one.id === filter.cause} columns=${[
  ["Open", (one) => html`<strong>${number(one.count)}</strong>`, "figure"],
  !filter.consumer && ["Flow", flowOf, "name"],
  ["Cause", (one) => html`<a href=${link("letters", { ...filter, cause: one.id })}>${one.cause}</a>`, "wide"],
  ["Last", (one) => when(one["last-failed-at"])],
]} />`;

const resolution = (letter) => html`
  ${letter["failed-again"] ? html`<a href=${link(`letters/${letter["failed-again"]}`)}>${letterState(letter)}</a>` : letterState(letter)}
  ${letter.resolved && html` by ${letter.resolved.by}${letter.resolved.edited.length > 0 && ", mended"}
    <div>${when(letter.resolved.at)}</div>${letter.resolved.note && html`<q><${Text} text=${letter.resolved.note} /></q>`}`}`;

/** While any row is ticked, the page keeps its rows, so that none moves under her pointer. Only older ones are added. */
function useSelection(subject, list, causes) {
  const [held, setHeld] = useState(null);
  const own = held?.subject === subject ? held : null;
  const setTicked = (ids) => setHeld(ids.length ? { subject, list: own?.list ?? list, causes: own?.causes ?? causes, ids } : null);
  const kept = useMemo(() => {
    if (!own || !list) return list;
    const known = new Set(own.list.items.map(({ id }) => id));
    const others = list.items.filter(({ id }) => !known.has(id));
    const older = others.filter((one) => new Date(one["failed-at"]) <= new Date(own.list.items.at(-1)["failed-at"]));
    return { ...list, items: [...own.list.items, ...older], newer: others.length - older.length };
  }, [own, list]);
  return { ticked: own?.ids ?? [], setTicked, list: kept, causes: own?.causes ?? causes };
}

function named(letters) {
  const names = letters.slice(0, MOST_NAMED).map((one) => html`<span>${brief(one.key, 40)} <code class="muted">${one["message-id"]}</code></span>`);
  return letters.length > MOST_NAMED ? [...names, `and ${number(letters.length - MOST_NAMED)} more`] : names;
}

function List({ list, ticked, setTicked, filter, described, status }) {
  const state = filter.state ?? "open";
  const canAct = status.canAct && state !== "replayed";
  const shown = list.items.map(({ id }) => id);
  const [which, words] = ticked.length ? [{ ids: ticked }, named(list.items.filter(({ id }) => ticked.includes(id)))] : [{ filter }, described];
  const button = (action, verb, kind) => html`<button class=${kind}
    onClick=${() => resolve(action, which, words, status.flows, () => setTicked([]))}>${verb} ${ticked.length ? `${ticked.length} selected` : "all that match"}…</button>`;
  const actions = canAct && html`
    ${ticked.length > 0 && html`<button class="link" onClick=${() => setTicked([])}>Select none</button>`}
    ${state === "open" ? [button("discard", "Discard"), button("replay", "Replay", "primary")] : button("reopen", "Reopen")}`;
  const box = (label, isOn, onChange) => html`<input type="checkbox" aria-label=${label} checked=${isOn} onChange=${onChange} />`;
  const toggle = (id) => setTicked(ticked.includes(id) ? ticked.filter((one) => one !== id) : [...ticked, id]);
  return html`<${Section} title="Letters" actions=${actions}>
    <${Table} items=${list.items} id=${(one) => one.id} isChosen=${(one) => ticked.includes(one.id)} columns=${[
      canAct && [box("Select all that are shown", ticked.length === shown.length, () => setTicked(ticked.length === shown.length ? [] : shown)),
        (one) => box(`Select ${one["message-id"]}`, ticked.includes(one.id), () => toggle(one.id)), "tick"],
      ["Failed", (one) => html`<a href=${link(`letters/${one.id}`)}>${when(one["failed-at"])}</a>${one.queued && letterState(one)}`],
      !filter.consumer && ["Flow", flowOf, "name"],
      ["Key", (one) => brief(one.key, 80), "name"],
      ["Value", (one) => one["too-large"] ? badge("too large to show")
        : html`${brief(one.value, 100)}${one.cut && html` <a href=${link(`letters/${one.id}`)}>Read all of it</a>`}`, "wide"],
      ["Error", (one) => errorOf(one.error, 120), "wide"],
      state !== "open" && ["Resolved", resolution, "name"],
    ]} />
    <p class="muted small">${list.next ? `The newest ${number(shown.length)}.` : `${plural(shown.length, "letter")}.`}
      ${list.newer > 0 && ` ${plural(list.newer, "newer letter")} will show once none is selected.`}</p>
    <${More} list=${list} />
  <//>`;
}

export function Letters({ status, query }) {
  const filter = Object.fromEntries(Object.keys(WORDS).filter((name) => query[name]).map((name) => [name, name === "no-flow" || query[name]]));
  const isOpen = (filter.state ?? "open") === "open";
  const letters = useList("dead-letters", filter, rowsWanted(query.rows));
  const latest = useList("dead-letters/causes", { consumer: filter.consumer }, rowsWanted(query.causes, CAUSES)).data;
  const { list, causes, ...selection } = useSelection(JSON.stringify(filter), letters.data, latest);
  const known = [...(causes?.items ?? []), ...(letters.data?.items.slice(0, 1).map((one) => ({ id: one.cause, cause: `like “${one.error.message}”` })) ?? [])];
  const on = Object.entries(filter).map(([name, value]) => [name, WORDS[name](value, known)]);
  const described = on.length ? on.map(([, words]) => words) : ["all open letters, of every flow"];
  const isNarrowed = Object.keys(filter).some((name) => !["consumer", "cause"].includes(name));
  const nothing = on.length
    ? html`<${Empty} title="Nothing matches"><a href=${link("letters")}>Show all open dead letters</a><//>`
    : html`<${Empty} title="No open dead letters">A message appears here when it has failed its last attempt, or was skipped.<//>`;
  return html`
    <${Heading} title="Dead letters" />
    <${SearchForm}>
      <${Field} label="Text in the key, value, headers, error, id or a note"><${SearchInput} name="q" value=${query.q} /><//>
      <${Choice} label="Flow" name="consumer" value=${query.consumer} options=${[["", "All"], ...status.flows.map(({ name }) => [name, name])]} />
      <${Choice} label="Belonging" name="no-flow" value=${query["no-flow"]} options=${[["", "Any"], ["true", "To no flow"]]} />
      <${Choice} label="State" name="state" value=${query.state} options=${[["", "Open"], ["replayed", "Replayed"], ["discarded", "Discarded"]]} />
    <//>
    <${Filters} on=${on} />
    ${isOpen && !isNarrowed && causes?.items.length > 0 && html`
      <${Section} title="Causes">${causeTable(causes.items, filter)}<${More} list=${causes} name="causes" label="Show more causes" /><//>`}
    <${Loaded} live=${letters}>${() => list.items.length
      ? html`<${List} list=${list} ...${selection} filter=${filter} described=${described} status=${status} />`
      : list.complete && nothing}<//>`;
}
