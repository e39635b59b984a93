// Before messages are taken off a line.
import { act, path, preview } from "../api.js";
import { plural } from "../format.js";
import { html } from "../html.js";
import { facts, Field, incomplete, Notice, Text } from "../parts.js";
import { brief } from "../payload.js";
import { visible } from "../spaces.js";
import { ask, note } from "./ask.js";

const messages = (count) => plural(count, "message");

function outcome(reply, to, expected) {
  if (!reply.complete) return { tone: "warn", text: `It is not known how many have left. ${reply.reason}` };
  if (reply["under-way"]) return { tone: "warn", text: `Up to ${messages(reply.count)} are still on their way to ${to}.` };
  const gone = reply.sent;
  const sent = `${messages(gone)} released to ${to}.`;
  if (reply.stayed && !gone) throw new Error(reply.refusal);
  if (reply.stayed) return { tone: "bad", text: `${sent} ${reply.refusal}` };
  return gone < expected ? { tone: "warn", text: `${sent} The rest had left the line meanwhile.` } : sent;
}

/** Of one `entry`, of one `correlation`, or else of the whole line. Only what was counted leaves. */
export const release = (line, { entry, correlation }) => ask(async () => {
  const [route, which] = [path`metro/${line}/exit`, { id: entry?.id, correlation: correlation || undefined }];
  const found = await preview(route, which);
  const shown = entry?.correlation ?? correlation;
  const chosen = facts([["Line", line], ["Correlation", shown && html`<${Text} text=${visible(shown)} isCode />`], ["Value", entry && brief(entry.value)]]);
  if (!found.count) return { title: "There is nothing to release", content: [chosen, incomplete(found) || html`<p>No such message is parked now.</p>`] };
  const count = messages(found.count);
  return {
    title: entry ? "Release this message?" : correlation ? `Release ${count} of this correlation?` : `Release the whole line: ${count}?`,
    content: html`${chosen}${incomplete(found)}
      ${found.waiting > 0 && html`<${Notice} tone="warn">${plural(found.waiting, "merge or run waits", "merges or runs wait")} for these parts, and will have to do without them.<//>`}
      <p>${entry ? "It is" : "Each is"} sent to the topic, and no get will find it afterwards.${!entry && " What is parked from now on stays."}</p>
      <${Field} label="Topic"><input name="to" required autocomplete="off" spellcheck=${false} /><//>${note()}`,
    verb: "Release",
    danger: true,
    doing: `Releasing ${count} from ${line}`,
    act: async ({ to, note }) => outcome(await act(route, { ...which, "as-of": found["as-of"], to: to.trim(), note }), to.trim(), found.count),
  };
});
