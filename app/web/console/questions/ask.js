// The dialog before an action. It says what will happen, and never that something was withdrawn that was not.
import { setEdited } from "../edits.js";
import { html, render, useEffect, useLayoutEffect, useRef, useState } from "../html.js";
import { refresh } from "../live.js";
import { tell, underWay } from "../outcomes.js";
import { Field } from "../parts.js";

const host = document.getElementById("question");

export const note = () => html`<${Field} label="Note, for the audit log"><input name="note" maxlength="1000" autocomplete="off" /><//>`;

/** Runs an action that needs no question. */
export async function run(what, action) {
  const end = underWay(what);
  tell(await action().catch((error) => ({ tone: "bad", text: `${what}: ${error.message}` })));
  end();
  refresh();
}

/**
 * `prepare` gives the question: its `title` and `content`, and with a `verb` one of these, which get the form's fields:
 * `next` gives another question, and `act` does what `doing` names, and gives the outcome to `tell`.
 */
export function ask(prepare) {
  if (!host.firstChild) render(html`<${Dialog} prepare=${prepare} />`, host);
}

function Dialog({ prepare }) {
  const dialog = useRef();
  const own = useRef({ isBusy: true, isClosed: false, isEdited: false, isFollowUp: false }).current;
  const [isLeaving, setLeaving] = useState(false);
  const [question, setQuestion] = useState(null);
  const [{ phase, problem }, setState] = useState({ phase: "looking" });

  async function turnTo(next) {
    try {
      setQuestion(await next());
      setState({});
    } catch (error) {
      setState({ problem: error.message });
    }
    own.isBusy = false;
  }

  async function carryOut(fields) {
    const end = underWay(question.doing);
    try {
      tell(await question.act(fields));
      if (!own.isClosed) dialog.current.close();
    } catch (error) {
      if (own.isClosed) tell({ tone: "bad", text: `${question.doing}: ${error.message}` });
      setState({ problem: error.message });
      own.isBusy = false;
    }
    end();
    refresh();
  }

  function submit(event) {
    event.preventDefault();
    if (own.isBusy || !question?.verb) return;
    own.isBusy = true;
    const fields = Object.fromEntries(new FormData(event.target));
    setState({ phase: question.next ? "looking" : "acting" });
    own.isFollowUp = Boolean(question.next);
    question.next ? turnTo(() => question.next(fields)) : carryOut(fields);
  }

  function onInput({ target }) {
    if (target.matches("textarea")) setEdited(own, (own.isEdited = true));
    setLeaving(false);
  }

  /** For Esc and for Back, which she may not have meant for her edit. */
  function leave(event) {
    event.preventDefault();
    own.isEdited && !own.isBusy ? setLeaving(true) : dialog.current?.close();
  }

  function onClose() {
    own.isClosed = true;
    setEdited(own, false);
    render(null, host);
  }

  useLayoutEffect(() => {
    dialog.current.showModal();
    turnTo(prepare);
  }, []);
  useEffect(() => {
    // A browser lets a page refuse `cancel` only once, so the key itself is caught.
    const onKey = (event) => event.key === "Escape" && leave(event);
    addEventListener("hashchange", leave);
    addEventListener("keydown", onKey);
    return () => (removeEventListener("hashchange", leave), removeEventListener("keydown", onKey));
  }, []);
  // A question that follows another has news, so a second Enter must not answer it.
  useLayoutEffect(() => dialog.current.querySelector(own.isFollowUp ? "h2" : "input, textarea, select")?.focus({ preventScroll: true }), [question]);

  return html`<dialog ref=${dialog} aria-label=${question?.title} onClose=${onClose}>
    <form onSubmit=${submit} onInput=${onInput}>
      ${question && html`<div key=${question.title}><h2 tabindex="-1">${question.title}</h2>${question.content}</div>`}
      <div class="foot">
        ${phase === "looking" && html`<p class="loading">Looking… Nothing has been changed.</p>`}
        ${phase === "acting" && html`<p class="notice plain">
          It is under way, and can no longer be withdrawn. If you close this, the foot of the page will say how it ended.</p>`}
        ${isLeaving && html`<p class="notice warn">You have changed this message. Cancel throws your changes away.</p>`}
        <p class="problem" role="alert">${problem}</p>
        <div class="actions">
          <button type="button" onClick=${() => dialog.current.close()}>${phase === "acting" || (question && !question.verb) ? "Close" : "Cancel"}</button>
          ${question?.verb && html`<button type="submit" class=${question.danger ? "danger" : "primary"} disabled=${Boolean(phase)}>${question.verb}</button>`}
        </div>
      </div>
    </form>
  </dialog>`;
}
