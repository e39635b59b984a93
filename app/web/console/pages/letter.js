// One dead letter.
import { path } from "../api.js";
import { moment, when } from "../format.js";
import { html } from "../html.js";
import { useMessage } from "../live.js";
import { Card, facts, Heading, Loaded, Notice } from "../parts.js";
import { brief, content, headers, payload } from "../payload.js";
import { link } from "../place.js";
import { editAndReplay, resolve } from "../questions/letters.js";
import { revealButton } from "../questions/reveal.js";
import { flowOf, letterState } from "./letters.js";

const SCRIPT_FRAME = /^ {4}at .* \((.+:\d+):\d+\) {2}(.+)$/m;

const changed = (edited) => edited.length > 0 && `, with a changed ${edited.join(" and ")}`;

const step = ({ at, action, by, note, edited }) => html`<li>
  <strong>${action}</strong>${by && ` by ${by}`}${changed(edited)}
  <div class="muted">${moment(at)}</div>${note && html`<q>${note}</q>`}
</li>`;

function actions(letter, status) {
  const ask = (action) => () => resolve(action, { ids: [letter.id] }, [letter["message-id"]], status.flows);
  if (letter.state === "discarded") return html`<button onClick=${ask("reopen")}>Reopen…</button>`;
  return letter.state === "open" && html`
    <button onClick=${ask("discard")}>Discard…</button>
    ${!letter.queued && !letter["too-large"] && html`<button onClick=${() => editAndReplay(letter, status.flows)}>Edit and replay…</button>`}
    ${!letter.queued && html`<button class="primary" onClick=${ask("replay")}>Replay…</button>`}`;
}

function fate({ resolved, queued, earlier, "failed-again": again, "no-flow": noFlow, state, steps }) {
  return html`
    ${again && html`<${Notice} tone="bad">Its replay failed again. <a href=${link(`letters/${again}`)}>Open the new letter</a><//>`}
    ${earlier && html`<${Notice} tone="plain">It is what a failed replay has left. <a href=${link(`letters/${earlier}`)}>Open the earlier letter</a><//>`}
    ${resolved && html`<${Notice} tone="plain">
      ${state === "replayed" ? "Replayed" : "Discarded"} by ${resolved.by} at ${moment(resolved.at)}${changed(resolved.edited)}.
      ${resolved.note && html` <q>${resolved.note}</q>`}
      ${state === "replayed" && !again && html`<div class="muted">If the replay runs out of attempts, this page will link to its new letter.</div>`}<//>`}
    ${queued && html`<${Notice} tone="warn">
      It is queued for replay, and cannot be edited. To take it out, <a href=${link("jobs")}>cancel its job</a>, or discard and reopen it.<//>`}
    ${state === "open" && steps?.["cannot-go-on"] && html`<${Notice} tone="warn">It cannot go on where it failed: ${steps["cannot-go-on"]}.<//>`}
    ${noFlow && html`<${Notice} tone="warn">No flow has this letter: ${noFlow}. To replay it, name a flow.<//>`}`;
}

function details(letter) {
  const { error, origin, record } = letter;
  const [, place, source] = SCRIPT_FRAME.exec(error["stack-trace"]) ?? [];
  const key = !letter.key?.masked && (letter.key?.decoded ?? letter.key?.text);
  const tooLarge = letter.cut ? "It is too large to be shown." : `It is too large to be kept here. A replay reads it from ${record.topic}, for as long as it is there.`;
  return html`${fate(letter)}<div class="columns">
    <div>
      <${Card} title="Error">
        <p class="error">${error.message || error.type || "No cause was recorded."}</p>
        ${source && html`<pre class="source"><span class="muted">${place}  </span>${source}</pre>`}
        ${error["stack-trace"] && html`<details><summary>Stack trace</summary><pre tabindex="0">${error["stack-trace"]}</pre></details>`}
      <//>
      ${letter.mended && html`<${Card} title="As it was mended and replayed">${content(letter.mended, `${letter.id}-mended`)}<//>`}
      <${Card} title=${letter.mended ? "Original value" : "Value"}>
        ${letter["too-large"] ? html`<${Notice} tone="warn">${tooLarge}<//>` : payload(letter.value, `${letter.id}.value`)}
      <//>
      <${Card} title="Headers">${headers(letter.headers)}<//>
    </div>
    <div>
      <${Card} title="Message">${facts([
        ["Flow", flowOf(letter)],
        ["Key", html`${brief(letter.key)}${key && html`<div><a href=${link("find", { key })}>Find all of this key</a></div>`}`],
        ["Id", html`<code>${letter["message-id"]}</code>`],
        ["Run", letter.run && html`<a href=${link(`runs/${letter.run}`)}>Open the run</a>`],
        ["Failed", when(letter["failed-at"])],
        ["Failed at step", letter.steps?.["failed-at"]],
        ["A replay goes on at", letter.state === "open" ? letter.steps?.["goes-on-at"] : null],
        ["Group", origin.group],
        ["Attempts", letter.attempts],
        ["Kept at", html`<code>${record.topic}/${record.partition}/${record.offset}</code>`],
      ])}<//>
      <${Card} title="History"><ol class="history">${letter.history.map(step)}</ol><//>
    </div>
  </div>`;
}

export function Letter({ status, names: [id] }) {
  const live = useMessage(path`dead-letters/${id}`);
  const letter = live.data;
  return html`
    <${Heading} back=${["Dead letters", "letters"]} title=${html`A dead letter${letter?.consumer && ` of ${letter.consumer}`} ${letter && letterState(letter)}`}>
      ${revealButton(status, live)}
      ${letter?.consumer && status.canAct && html`<a class="button" href=${link(path`try/${letter.consumer}`, { letter: id })}>Try it</a>`}
      ${letter && status.canAct && actions(letter, status)}
    <//>
    <${Loaded} live=${live}>${details}<//>`;
}
