// A flow's steps, as stations down a line.
import { get, path } from "../api.js";
import { duration, number, plural } from "../format.js";
import { html } from "../html.js";
import { useLive } from "../live.js";
import { Card, Loaded } from "../parts.js";
import { runCount } from "./runs.js";

/** By its label, as errors and runs name it. */
export const stepName = (one) => html`<strong>${one.label}</strong>${!one.label.split(" ").includes(one.kind) && html` <span class="muted">${one.kind}</span>`}`;

/** `draw` gives a step's class and what stands beside its station. */
export const picture = (steps, draw) => html`<ol class="steps">${steps.map((one) => {
  const [kind, content] = draw(one);
  return html`<li class=${kind} aria-label=${one.label}>${content}
    ${[...new Set(one.steps.map(({ branch }) => branch))].map((name) => html`
      ${name !== "steps" && html`<div class="muted small">${name}</div>`}
      ${picture(one.steps.filter(({ branch }) => branch === name), draw)}`)}
  </li>`;
})}</ol>`;

function figures(one, seconds, isKnown, runs) {
  const figure = (value) => (isKnown ? value : null);
  return [one.failures ? "failed" : one.runs ? "used" : "", html`
    <div class="step">
      <div>
        ${stepName(one)}${runs.filter(({ step }) => step === one.label).map(runCount)}
        ${one.when && html`<div class="muted small">when <code>${one.when}</code>${isKnown && one.skipped > 0 && `, skipped ${plural(one.skipped, "time")}`}</div>`}
      </div>
      <div class="figures">
        <span>${plural(figure(one.runs), "run")}</span>
        <span class=${one.failures ? "bad" : "muted"}>${number(figure(one.failures))} failed</span>
        <span class="muted">${isKnown && one.runs > 0 ? `${duration(one.seconds / one.runs)} each` : ""}</span>
        <progress max=${seconds || 1} value=${one.seconds} aria-label="Its share of the flow's time" />
      </div>
    </div>`];
}

export function Steps({ name, runs }) {
  const live = useLive(name, () => get(path`flows/${name}/steps`));
  const line = (steps) => picture(steps, (one) => figures(one, steps.reduce((all, { seconds }) => all + seconds, 0), !live.error, runs));
  return html`<${Card} title="Steps"><${Loaded} live=${live}>${(found) => html`
    ${line(found.steps)}
    ${found["on-failure"].length > 0 && html`<h3>When it gives up</h3>${line(found["on-failure"])}`}
    <p class="muted small">Counted by the running workers, each since its start. The bar is a step's share of the time.</p>`}<//><//>`;
}
