// Showing one message with no mask.
import { html } from "../html.js";
import { tell } from "../outcomes.js";

/** `live` is what `useMessage` gave. */
export const revealButton = ({ me }, { reveal }) => me?.reveal && reveal && html`
  <button title="Shows what is hidden. The audit log notes that."
    onClick=${() => reveal().catch((error) => tell({ tone: "bad", text: error.message }))}>Reveal</button>`;
