// A flow's steps, as stations down a line.
import { get, path } from "../api.js";
import { duration, number, plural } from "../format.js";
import { html } from "../html.js";
import { useLive } from "../live.js";
import { Card, Loaded } from "../parts.js";

function step(one, seconds, isKnown) {
  const figure = (value) => (isKnown ? value : null);
  return html`<li class=${one.failures ? "failed" : one.runs ? "used" : ""}>
    <div class="step">
      <div>
        ${one.label.split(" ").includes(one.kind) ? html`<strong>${one.kind}</strong>` : html`<strong>${one.label}</strong> <span class="muted">${one.kind}</span>`}
        ${one.when && html`<div class="muted small">when <code>${one.when}</code>${isKnown && one.skipped > 0 && `, skipped ${plural(one.skipped, "time")}`}</div>`}
      </div>
      <div class="figures">
        <span>${plural(figure(one.runs), "run")}</span>
        <span class=${one.failures ? "bad" : "muted"}>${number(figure(one.failures))} failed</span>
        <span class="muted">${isKnown && one.runs > 0 ? `${duration(one.seconds / one.runs)} each` : ""}</span>
        <progress max=${seconds || 1} value=${one.seconds} aria-label="Its share of the flow's time" />
      </div>
    </div>
    ${[...new Set(one.steps.map(({ branch }) => branch))].map((name) => html`
      ${name !== "steps" && html`<div class="muted small">${name}</div>`}
      ${line(one.steps.filter(({ branch }) => branch === name), isKnown, seconds)}`)}
  </li>`;
}

function line(steps, isKnown, seconds = steps.reduce((all, one) => all + one.seconds, 0)) {
  return html`<ol class="steps">${steps.map((one) => step(one, seconds, isKnown))}</ol>`;
}

export function Steps({ name }) {
  const live = useLive(name, () => get(path`flows/${name}/steps`));
  return html`<${Card} title="Steps"><${Loaded} live=${live}>${(found) => html`
    ${line(found.steps, !live.error)}
    ${found["on-failure"].length > 0 && html`<h3>When it gives up</h3>${line(found["on-failure"], !live.error)}`}
    <p class="muted small">Counted by the running workers, each since its start. The bar is a step's share of the time.</p>`}<//><//>`;
}
