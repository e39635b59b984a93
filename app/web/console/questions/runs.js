// Before a run is resumed, cancelled or settled. Each is refused if the run has changed since she saw it.
import { act, path } from "../api.js";
import { html } from "../html.js";
import { Field, Notice } from "../parts.js";
import { ask, note } from "./ask.js";

async function order(run, action, body, done) {
  const now = await act(path`runs/${run.id}/${action}`, { ...body, version: run.version });
  return `${done} It is now ${now.state}.`;
}

const choice = (value, words) => html`<label class="check"><input type="radio" name="way" value=${value} required /><span>${words}</span></label>`;

export const resumeRun = (run) => ask(() => ({
  title: "Resume this run?",
  content: html`<p>It goes on at ${run.step ?? "its first step"} now. No step that has finished runs again.</p>${note()}
    ${run.state !== "sleeping" && html`<label class="check"><input type="checkbox" name="skip" /><span>Leave out ${run.step}</span></label>`}`,
  verb: "Resume",
  doing: "Resuming the run",
  act: ({ note, skip }) => order(run, "resume", { note, skip: Boolean(skip) }, "The run is resumed."),
}));

export const cancelRun = (run) => ask(() => ({
  title: "Cancel this run?",
  content: html`<p>Its finished steps are undone, the last one first, as far as they have an undo. It cannot be resumed afterwards.</p>
    ${run.state === "in-doubt" && html`<${Notice} tone="warn">${run.step} is in doubt, and is not undone. If it has arrived, settle the run first.<//>`}${note()}`,
  verb: "Undo and end it",
  danger: true,
  doing: "Cancelling the run",
  act: ({ note }) => order(run, "cancel", { note }, "The run is being cancelled."),
}));

export const settleRun = (run) => ask(() => ({
  title: `Has the call of ${run.step} arrived?`,
  content: html`<p>Only the other system knows. Ask there first.</p>
    ${choice("skip", "It has arrived. Go on with the next step.")}${choice("again", "It has not arrived. Send it again.")}
    <${Field} label="If it has arrived: its answer, in case later steps read that"><textarea name="result" rows="3" spellcheck=${false} /><//>${note()}`,
  verb: "Settle",
  danger: true,
  doing: "Settling the run",
  act: ({ note, way, result }) => order(run, "resume", { note, [way]: true, result: (way === "skip" && result) || undefined }, "The run is settled."),
}));
