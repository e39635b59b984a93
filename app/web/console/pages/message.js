// All of one message: in Metro, or on a flow's topic.
import { path } from "../api.js";
import { when } from "../format.js";
import { html } from "../html.js";
import { useMessage } from "../live.js";
import { Card, facts, Heading, Loaded, Notice } from "../parts.js";
import { content } from "../payload.js";
import { link } from "../place.js";
import { release } from "../questions/metro.js";
import { revealButton } from "../questions/reveal.js";
import { correlationOf, kindOf } from "./line.js";

const columns = (message, name, pairs) => html`<div class="columns">
  <${Card} title="Content">${content(message, name)}<//><${Card} title="About">${facts(pairs)}<//>
</div>`;

export function Entry({ status, names: [line, id] }) {
  const live = useMessage(path`metro/${line}/${id}`);
  return html`
    <${Heading} title="A message on the line ${line}" back=${[`Line ${line}`, path`metro/${line}`]}>
      ${revealButton(status, live)}
      ${status.canAct && live.data?.kind === "parked" && html`<button onClick=${() => release(line, { entry: live.data })}>Release…</button>`}
    <//>
    <${Loaded} live=${live}>${(one) => html`
      ${one.reason && html`<${Notice} tone="bad">${one.reason}<//>`}
      ${columns(one, id, [["Kind", kindOf(one)], ["Correlation", correlationOf(one)], ["Since", when(one.since)], ["Until", one.until && when(one.until)]])}`}<//>`;
}

export function SourceRecord({ status, names: [flow], query: { partition, offset } }) {
  const name = `${flow}-${partition}-${offset}`;
  const live = useMessage(path`flows/${flow}/record`, { partition, offset }, { once: true });
  return html`
    <${Heading} title="A record of ${flow}" back=${[flow, path`flows/${flow}`]}>
      ${revealButton(status, live)}
      ${status.canAct && html`<a class="button" href=${link(path`try/${flow}`, { partition, offset })}>Try it</a>`}
    <//>
    <${Loaded} live=${live}>${(one) => columns(one, name, [
      ["Id", html`<code>${one["message-id"]}</code>`], ["Partition", one.partition], ["Offset", String(one.offset)], ["Written", when(one.timestamp)],
    ])}<//>`;
}
